// Package engine is a small client of Docker's Engine API, which Podman also serves.
//
// Moby's own client brings OpenTelemetry with it, and takes about a millisecond
// to initialise. Every `sable run` would pay that, whatever its back end.
package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
)

const (
	// The minor versions of the API that this client speaks. The oldest is Docker 19.03's.
	oldestAPI, newestAPI = 40, 52
	// maxAnswer bounds the JSON that is read for one request.
	maxAnswer = 16 << 20
	// pingPatience keeps a daemon that hangs from holding up the choice of a back end.
	pingPatience = 20 * time.Second
)

// Client speaks to one daemon. It is safe for concurrent use.
type Client struct {
	*Endpoint
	// API is the minor version that was agreed on.
	API    int
	Podman bool

	http *http.Client
}

// Connect reaches the daemon and agrees on a version of the API.
func Connect(ctx context.Context, endpoint *Endpoint) (*Client, error) {
	c := &Client{Endpoint: endpoint, http: &http.Client{
		Transport: &http.Transport{
			DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return endpoint.dial(ctx) },
			MaxIdleConnsPerHost: 8, IdleConnTimeout: 30 * time.Second, DisableCompression: true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	bounded, cancel := context.WithTimeout(ctx, pingPatience)
	defer cancel()
	response, err := c.send(bounded, http.MethodGet, "/_ping", nil, nil)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case Status(err) != 0 || errors.Is(err, context.DeadlineExceeded):
		return nil, endpoint.explain(err)
	case err != nil:
		return nil, err
	}
	drain(response)
	version := response.Header.Get("Api-Version")
	minor, err := strconv.Atoi(strings.TrimPrefix(version, "1."))
	switch {
	case err != nil:
		return nil, fault.Unavailablef("what answers at %s is not a Docker daemon; correct DOCKER_HOST or the Docker context", c.Host)
	case minor < oldestAPI:
		return nil, fault.Unavailablef("the Docker daemon at %s speaks API 1.%d, and 1.%d is the oldest that will do; upgrade to Docker 19.03 or later", c.Host, minor, oldestAPI)
	}
	c.API, c.Podman = min(minor, newestAPI), response.Header.Get("Libpod-Api-Version") != ""
	return c, nil
}

// refusal is an answer that reports a failure.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

// Status returns the HTTP status with which the daemon refused, or 0.
func Status(err error) int {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status
	}
	return 0
}

func refused(response *http.Response) error {
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10))
	var body struct{ Message string }
	if json.Unmarshal(text, &body) != nil {
		body.Message = string(text)
	}
	return &refusal{response.StatusCode, inert.Line(cmp.Or(strings.TrimSpace(body.Message), response.Status), 600)}
}

func (c *Client) request(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Request, error) {
	if c.API != 0 {
		path = "/v1." + strconv.Itoa(c.API) + path
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.authority+path, body)
	if err == nil && header != nil {
		request.Header = header
	}
	return request, err
}

// send returns the answer to a request that succeeded. The caller closes its body.
func (c *Client) send(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	request, err := c.request(ctx, method, path, header, body)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	switch {
	case err != nil:
		return nil, cmp.Or(ctx.Err(), c.explain(errors.Unwrap(err))) // without the made-up URL
	case response.StatusCode >= http.StatusMultipleChoices:
		return nil, refused(response)
	}
	return response, nil
}

// call sends in and decodes the answer into out. Either may be nil.
func (c *Client) call(ctx context.Context, method, path string, in, out any) error {
	var body io.Reader
	var header http.Header
	if in != nil {
		text, err := json.Marshal(in)
		if err != nil {
			return err
		}
		body, header = bytes.NewReader(text), http.Header{"Content-Type": {"application/json"}}
	}
	response, err := c.send(ctx, method, path, header, body)
	if err != nil {
		return err
	}
	defer drain(response)
	if out == nil {
		return nil
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(out); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("reading the Docker daemon's answer: %w", err))
	}
	return nil
}

// drain lets the connection serve another request.
func drain(response *http.Response) {
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswer)
	response.Body.Close()
}
