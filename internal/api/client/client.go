// Package client calls a Sable server's HTTP API. A refusal is an *api.Problem.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/retry"
)

// Client is safe for concurrent use. The end of a call's context hangs up,
// which cancels the call on the server.
type Client struct {
	// retries is how often a request whose body can be read again is sent again
	// after a 429, which means that nothing ran.
	retries int

	address, base, key string
	http               *http.Client
}

// FromEnv returns a client of the server at SABLE_URL, with SABLE_API_KEY.
func FromEnv() (*Client, error) {
	address, key := strings.TrimSpace(os.Getenv("SABLE_URL")), strings.TrimSpace(os.Getenv("SABLE_API_KEY"))
	if address == "" {
		return nil, errdefs.Invalidf("long-lived sandboxes are kept by a server, and SABLE_URL is not set; start `sable serve`, and set it to the address, such as http://127.0.0.1:7411")
	}
	if key == "" {
		return nil, errdefs.Invalidf("SABLE_API_KEY is not set; set it to a key from `sable key create --tenant NAME`")
	}
	c, err := New(address, key)
	if err == nil {
		c.retries = 2
	}
	return c, err
}

// New returns a client of the server at http://HOST:PORT, https://HOST or unix:///PATH.
func New(address, key string) (*Client, error) {
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dialer.DialContext, ForceAttemptHTTP2: true,
		TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 5 * time.Second, MaxIdleConnsPerHost: 64,
	}
	c := &Client{address: address, base: strings.TrimRight(address, "/"), key: key, http: &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if socket, ok := strings.CutPrefix(address, "unix:"); ok {
		c.base = "http://localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", strings.TrimPrefix(socket, "//"))
		}
	} else if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
		return nil, errdefs.Invalidf("SABLE_URL is not a server's address; write http://HOST:PORT, https://HOST or unix:///PATH, and put the key in SABLE_API_KEY")
	}
	return c, nil
}

// CloseIdle closes the connections that no call is using.
func (c *Client) CloseIdle() { c.http.CloseIdleConnections() }

// Is says whether err is a refusal with one of the codes.
func Is(err error, codes ...api.Code) bool {
	problem, ok := errors.AsType[*api.Problem](err)
	return ok && slices.Contains(codes, problem.Code)
}

// send returns an answer with a 2xx status, whose body the caller closes.
func (c *Client) send(ctx context.Context, method, path, accept string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.key)
	request.Header.Set("Accept", accept)
	request.Header.Set(api.OptionNames, "flags")
	answer, err := c.http.Do(request)
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" && ctx.Err() == nil {
		return nil, errdefs.Unavailablef("cannot reach %s: %w; check SABLE_URL, and that the server runs", c.address, dial.Err)
	}
	if err != nil {
		return nil, c.requestError(ctx, err)
	}
	if answer.StatusCode/100 == 2 {
		return answer, nil
	}
	defer answer.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(answer.Body, 64<<10))
	return nil, c.refusal(answer.Status, text)
}

// sendJSON is send for a JSON body, or none if it is nil.
func (c *Client) sendJSON(ctx context.Context, method, path, accept string, body any) (answer *http.Response, err error) {
	var encoded []byte
	if body != nil {
		if encoded, err = api.Marshal(body); err != nil {
			return nil, err
		}
	}
	err = c.retry(ctx, func() (err error) {
		answer, err = c.send(ctx, method, path, accept, bytes.NewReader(encoded))
		return err
	})
	return answer, err
}

// retry calls try again after each 429, up to retries times.
func (c *Client) retry(ctx context.Context, try func() error) error {
	err := retry.Policy{Tries: uint(c.retries) + 1}.Do(ctx, func() error {
		err := try()
		if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusTooManyRequests {
			return retry.After(time.Duration(problem.RetryAfter)*time.Second, err)
		}
		return retry.Stop(err)
	})
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}

// Ask decodes the answer to a request.
func Ask[T any](ctx context.Context, c *Client, method, path string, body any) (*T, error) {
	answer, err := c.sendJSON(ctx, method, path, "application/json", body)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	if err != nil {
		return nil, c.requestError(ctx, err)
	}
	value := new(T)
	if json.Unmarshal(text, value) != nil {
		return nil, c.notSable(answer.Status, text)
	}
	return value, nil
}

// tell sends a request whose answer has no body.
func (c *Client) tell(ctx context.Context, method, path string, body any) error {
	answer, err := c.sendJSON(ctx, method, path, "*/*", body)
	if err != nil {
		return err
	}
	return answer.Body.Close()
}

func (c *Client) refusal(status string, text []byte) error {
	problem := new(api.Problem)
	if json.Unmarshal(text, problem) != nil || problem.Code == "" {
		return c.notSable(status, text)
	}
	return problem
}

func (c *Client) notSable(status string, text []byte) error {
	return errdefs.Unavailablef("the answer from %s is not a Sable server's: %s %.200q; check SABLE_URL, and any proxy in between", c.address, status, text)
}

func (c *Client) requestError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	// Not wrapped: a broken pipe here must not pass for one of the caller's own writers.
	return errdefs.Unavailablef("the request to %s failed: %s; check the server, where the call may have run in part", c.address, err.Error())
}
