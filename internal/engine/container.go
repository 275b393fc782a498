package engine

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// Create makes a container, which its name then identifies.
func (c *Client) Create(ctx context.Context, name string, container *Container) error {
	return c.call(ctx, http.MethodPost, "/containers/create?name="+name, container, nil)
}

// Start starts a container.
func (c *Client) Start(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodPost, "/containers/"+id+"/start", nil, nil)
}

// RuntimeOf returns the runtime that the daemon gave a container.
func (c *Client) RuntimeOf(ctx context.Context, id string) (string, error) {
	var found struct{ HostConfig struct{ Runtime string } }
	err := c.call(ctx, http.MethodGet, "/containers/"+id+"/json", nil, &found)
	return found.HostConfig.Runtime, err
}

// Extract unpacks a tar archive, with its owners, in a folder of a container.
func (c *Client) Extract(ctx context.Context, id, dir string, archive io.Reader) error {
	response, err := c.send(ctx, http.MethodPut, "/containers/"+id+"/archive?copyUIDGID=false&path="+url.QueryEscape(dir),
		http.Header{"Content-Type": {"application/x-tar"}}, archive)
	if err == nil {
		drain(response)
	}
	return err
}

// HasFile reports whether a container has a file.
func (c *Client) HasFile(ctx context.Context, id, path string) (bool, error) {
	err := c.call(ctx, http.MethodHead, "/containers/"+id+"/archive?path="+url.QueryEscape(path), nil, nil)
	return err == nil, unlessMissing(err)
}

// Remove kills a container, and returns when it and its unnamed volumes are gone.
func (c *Client) Remove(ctx context.Context, id string) error {
	for pause := 2 * time.Millisecond; ; pause = min(pause+pause/2, time.Second) {
		err := c.call(ctx, http.MethodDelete, "/containers/"+id+"?force=1&v=1", nil, nil)
		// The daemon may be removing it already. Podman reports that as a failure of its own.
		if status := Status(err); status != http.StatusConflict && (status != http.StatusInternalServerError || pause == time.Second) {
			return unlessMissing(err)
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

func unlessMissing(err error) error {
	if Status(err) == http.StatusNotFound {
		return nil
	}
	return err
}

// Listed is a container in a list.
type Listed struct {
	ID      string `json:"Id"`
	Created int64  // Unix seconds
}

func filters(by map[string][]string) string {
	text, _ := json.Marshal(by) // strings always encode
	return "filters=" + url.QueryEscape(string(text))
}

// Stopped lists the containers with a label that are not running.
func (c *Client) Stopped(ctx context.Context, label string) (list []Listed, err error) {
	by := filters(map[string][]string{"label": {label}, "status": {"created", "exited"}})
	err = c.call(ctx, http.MethodGet, "/containers/json?all=1&"+by, nil, &list)
	return list, err
}

// Event is something that happened to a container.
type Event struct {
	Action   string
	TimeNano int64
}

// Events passes on what the daemon remembers of a container, which may be gone,
// and then what happens to it, until each returns false.
func (c *Client) Events(ctx context.Context, id string, since time.Time, each func(Event) bool) error {
	by := filters(map[string][]string{"type": {"container"}, "container": {id}})
	response, err := c.send(ctx, http.MethodGet, "/events?since="+strconv.FormatInt(since.Unix(), 10)+"&"+by, nil, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for decoder := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)); ; {
		var event Event
		if err := decoder.Decode(&event); err != nil || !each(event) {
			return err
		}
	}
}
