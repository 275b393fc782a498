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

// Records returns one page of the server's audit records. query has the parameters of GET /v1/audit.
func (c *Client) Records(ctx context.Context, query url.Values) (*api.Records, error) {
	return Ask[api.Records](ctx, c, http.MethodGet, "/v1/audit?"+query.Encode(), nil)
}

// Create makes a long-lived sandbox.
func (c *Client) Create(ctx context.Context, setup api.Setup) (*api.Sandbox, error) {
	return Ask[api.Sandbox](ctx, c, http.MethodPost, sandboxes, setup)
}

// List returns the key's sandboxes, oldest first.
func (c *Client) List(ctx context.Context) ([]api.Sandbox, error) {
	list, err := Ask[api.Sandboxes](ctx, c, http.MethodGet, sandboxes, nil)
	if err != nil {
		return nil, err
	}
	return list.Sandboxes, nil
}

// Sandbox is a sandbox on the server.
type Sandbox struct {
	Client *Client
	Path   string // of its routes
	User   string // makes the file calls, in place of the sandbox's own
}

// Sandbox names a sandbox, without asking whether it exists.
func (c *Client) Sandbox(id string) *Sandbox {
	// Dots are escaped too, or the server would resolve ".." to another route.
	return &Sandbox{Client: c, Path: sandboxes + "/" + strings.ReplaceAll(url.PathEscape(id), ".", "%2E")}
}

// Destroy returns once nothing of the sandbox is left.
func (s *Sandbox) Destroy(ctx context.Context) error {
	return s.Client.tell(ctx, http.MethodDelete, s.Path, nil)
}

// Run runs a cell.
func (s *Sandbox) Run(ctx context.Context, cell api.Cell, output *Output) (*sable.Result, error) {
	return s.Client.Call(ctx, s.Path+"/run", cell, output)
}

// Upload streams a file in. A perm of 0 keeps the old file's permissions, or gives 0644.
func (s *Sandbox) Upload(ctx context.Context, path string, r io.Reader, perm fs.FileMode) error {
	answer, err := s.Client.send(ctx, http.MethodPut, s.at("files", path)+modeQuery(perm), "*/*", io.NopCloser(r))
	if err != nil {
		return err
	}
	return answer.Body.Close()
}

func (s *Sandbox) putFolder(ctx context.Context, path string, perm fs.FileMode) error {
	return s.Client.tell(ctx, http.MethodPut, s.at("folders", path)+modeQuery(perm), nil)
}

func (s *Sandbox) putLink(ctx context.Context, path, target string) error {
	return s.Client.tell(ctx, http.MethodPut, s.at("links", path)+"&target="+url.QueryEscape(target), nil)
}

func modeQuery(perm fs.FileMode) string {
	if perm == 0 {
		return ""
	}
	return fmt.Sprintf("&mode=%03o", perm.Perm())
}

// Download streams a file out. An error from w is returned as it is.
func (s *Sandbox) Download(ctx context.Context, path string, w io.Writer) error {
	answer, err := s.Client.sendJSON(ctx, http.MethodGet, s.at("files", path), "*/*", nil)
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
			return s.Client.requestError(ctx, readErr)
		}
	}
}

// Entries lists a folder.
func (s *Sandbox) Entries(ctx context.Context, path string) ([]api.Entry, error) {
	list, err := Ask[api.Entries](ctx, s.Client, http.MethodGet, s.at("entries", path), nil)
	if err != nil {
		return nil, err
	}
	return list.Entries, nil
}

func (s *Sandbox) at(route, path string) string {
	at := s.Path + "/" + route + "?path=" + url.QueryEscape(path)
	if s.User != "" {
		at += "&user=" + url.QueryEscape(s.User)
	}
	return at
}
