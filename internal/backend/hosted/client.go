package hosted

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/base/termsafe"
)

const (
	// answerTimeout bounds the wait for an answer once a request is sent, as the vendors' SDKs do.
	answerTimeout = time.Minute
	maxAnswer     = 1 << 20
)

// Client speaks to a vendor's HTTP API.
type Client struct {
	names Names
	key   string // kept out of every error

	HTTP  *http.Client
	fresh *http.Client // makes a new connection for each request
}

// Call is a request.
type Call struct {
	Purpose     string // completes "could not"
	Method, URL string
	Header      http.Header
	// Body is sent as it is if it is a []byte, and else as JSON.
	Body any
	// Once sends it at most once, and on a new connection, since one that lay idle may be dead.
	Once bool
}

// newHTTPClient follows no redirect, which could take the key elsewhere.
func newHTTPClient(keepAlive bool) *http.Client {
	return &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
			TLSHandshakeTimeout: 15 * time.Second, ResponseHeaderTimeout: answerTimeout,
			DisableKeepAlives: !keepAlive, MaxIdleConnsPerHost: 64, IdleConnTimeout: 50 * time.Second, DisableCompression: true,
		},
	}
}

// Do sends a call, and decodes its answer into answer unless that is nil.
func (c *Client) Do(ctx context.Context, call *Call, answer any) error {
	try := func() error {
		response, err := c.send(ctx, call)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		defer time.AfterFunc(answerTimeout, func() { response.Body.Close() }).Stop()
		body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
		if err == nil && answer != nil && json.Unmarshal(body, answer) != nil {
			err = errors.New("its answer is not what the API describes")
		}
		if err != nil {
			return c.Unanswered(ctx, call.Purpose, err)
		}
		return nil
	}
	if call.Once {
		return try()
	}
	return Retry(ctx, try)
}

// Open sends a call once. Its answer is a stream, which lasts until it is closed or ctx ends.
func (c *Client) Open(ctx context.Context, call *Call) (io.ReadCloser, error) {
	call.Once = true
	response, err := c.send(ctx, call)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func (c *Client) send(ctx context.Context, call *Call) (*http.Response, error) {
	header := http.Header{"User-Agent": {"sable"}}
	body, raw := call.Body.([]byte)
	if !raw && call.Body != nil {
		body, _ = json.Marshal(call.Body) // its types cannot fail
		header.Set("Content-Type", "application/json")
	}
	maps.Copy(header, call.Header)
	var connected atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := http.NewRequestWithContext(traced, call.Method, call.URL, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("%s named a sandbox at an address that cannot be used", c.names.Vendor)
	}
	client := c.HTTP
	request.Header = header
	if call.Once {
		client, request.GetBody = c.fresh, nil // or net/http might send it again by itself
	}
	response, err := client.Do(request)
	if err != nil {
		failure := c.Unanswered(ctx, call.Purpose, err)
		failure.unsent = !connected.Load()
		return nil, failure
	}
	if response.StatusCode/100 != 2 {
		return nil, c.Refused(call.Purpose, response)
	}
	return response, nil
}

// Unanswered describes a request to which no whole answer came.
func (c *Client) Unanswered(ctx context.Context, purpose string, cause error) *Failure {
	if wrapped, ok := errors.AsType[*url.Error](cause); ok {
		cause = wrapped.Err
	}
	return &Failure{client: c, purpose: purpose, Message: c.Quote(cmp.Or(context.Cause(ctx), cause).Error())}
}

// Refused describes an answer that is not a success, and closes it.
func (c *Client) Refused(purpose string, response *http.Response) *Failure {
	defer response.Body.Close()
	defer time.AfterFunc(10*time.Second, func() { response.Body.Close() }).Stop()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10))
	var said struct{ Message, Error any }
	if json.Unmarshal(body, &said) == nil && (said.Message != nil || said.Error != nil) {
		body = fmt.Append(nil, said.Message)
		if said.Message == nil {
			body = fmt.Append(nil, said.Error)
		}
	}
	return &Failure{client: c, purpose: purpose, header: response.Header, Status: response.StatusCode, Message: c.Quote(string(body))}
}

// Quote makes text from a vendor safe to print.
func (c *Client) Quote(text string) string {
	return termsafe.Line(strings.TrimSpace(strings.ReplaceAll(text, c.key, "[the key]")), 400)
}
