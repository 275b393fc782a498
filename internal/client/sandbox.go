package client

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
)

const sandboxes = "/v1/sandboxes"

// Run runs a script in a fresh sandbox.
func (c *Client) Run(ctx context.Context, run api.Run, output *Output) (*sable.Result, error) {
	return c.call(ctx, http.MethodPost, "/v1/run", run, output)
}

// Create makes a long-lived sandbox.
func (c *Client) Create(ctx context.Context, setup api.Setup) (*api.Sandbox, error) {
	return ask[api.Sandbox](ctx, c, http.MethodPost, sandboxes, setup)
}

// List returns the key's sandboxes, oldest first.
func (c *Client) List(ctx context.Context) ([]api.Sandbox, error) {
	list, err := ask[api.Sandboxes](ctx, c, http.MethodGet, sandboxes, nil)
	if err != nil {
		return nil, err
	}
	return list.Sandboxes, nil
}

// Sandbox is a sandbox on the server.
type Sandbox struct {
	client *Client
	path   string
}

// Sandbox names a sandbox, without asking whether it exists.
func (c *Client) Sandbox(id string) *Sandbox {
	// Dots are escaped too, or the server would resolve ".." to another route.
	return &Sandbox{c, sandboxes + "/" + strings.ReplaceAll(url.PathEscape(id), ".", "%2E")}
}

// Inspect describes the sandbox.
func (s *Sandbox) Inspect(ctx context.Context) (*api.Sandbox, error) {
	return ask[api.Sandbox](ctx, s.client, http.MethodGet, s.path, nil)
}

// Destroy returns once nothing of the sandbox is left.
func (s *Sandbox) Destroy(ctx context.Context) error {
	return s.client.tell(ctx, http.MethodDelete, s.path, nil)
}

// Run runs a cell.
func (s *Sandbox) Run(ctx context.Context, cell api.Cell, output *Output) (*sable.Result, error) {
	return s.client.call(ctx, http.MethodPost, s.path+"/run", cell, output)
}

// Exec runs a command.
func (s *Sandbox) Exec(ctx context.Context, exec api.Exec, output *Output) (*sable.Result, error) {
	return s.client.call(ctx, http.MethodPost, s.path+"/exec", exec, output)
}

// Start starts a command in the background.
func (s *Sandbox) Start(ctx context.Context, start api.Start) (*api.Command, error) {
	return ask[api.Command](ctx, s.client, http.MethodPost, s.path+"/commands", start)
}

// Upload streams a file in. A perm of 0 keeps the old file's permissions, or gives 0644.
func (s *Sandbox) Upload(ctx context.Context, path string, r io.Reader, perm fs.FileMode) error {
	route := s.at("files", path)
	if perm != 0 {
		route += fmt.Sprintf("&mode=%03o", perm.Perm())
	}
	answer, err := s.client.send(ctx, http.MethodPut, route, "*/*", io.NopCloser(r))
	if err != nil {
		return err
	}
	return answer.Body.Close()
}

// Download streams a file out. An error from w is returned as it is.
func (s *Sandbox) Download(ctx context.Context, path string, w io.Writer) error {
	answer, err := s.client.sendJSON(ctx, http.MethodGet, s.at("files", path), "*/*", nil)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	for buf := make([]byte, 64<<10); ; {
		n, readErr := answer.Body.Read(buf)
		if _, err := w.Write(buf[:n]); err != nil || readErr == io.EOF {
			return err
		}
		if readErr != nil {
			return s.client.broke(ctx, readErr)
		}
	}
}

// Entries lists a folder.
func (s *Sandbox) Entries(ctx context.Context, path string) ([]api.Entry, error) {
	list, err := ask[api.Entries](ctx, s.client, http.MethodGet, s.at("entries", path), nil)
	if err != nil {
		return nil, err
	}
	return list.Entries, nil
}

func (s *Sandbox) at(route, path string) string {
	return s.path + "/" + route + "?path=" + url.QueryEscape(path)
}
