// Package kube is a client for the little of the Kubernetes API that Sable uses.
// It stands in for client-go, whose start-up every `sable run` would pay for.
package kube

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
	"net/http/httptrace"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/inert"
)

const (
	// patience bounds a request that is not a stream.
	patience  = 30 * time.Second
	maxAnswer = 64 << 20
)

// Client speaks to one API server. It is safe for concurrent use.
type Client struct {
	Server    string
	Namespace string   // the context's, or the service account's
	Files     []string // those that hold its settings and credentials
	Trusted   []string // those that are no secret, but decide what it runs or whom it believes; some may not exist yet

	login *login
}

func newClient(cluster, user entry) (*Client, error) {
	server, err := cluster.server()
	if err != nil {
		return nil, err
	}
	secure, ca, err := cluster.trust()
	if err != nil {
		return nil, err
	}
	server.User = nil // Server is shown in errors
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, ForceAttemptHTTP2: true,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: patience, ResponseHeaderTimeout: 2 * patience, IdleConnTimeout: time.Minute, ReadBufferSize: 64 << 10,
		HTTP2: &http.HTTP2Config{SendPingTimeout: patience}, // or a watch would wait for ever on a server that has vanished
	}
	if cluster.Cluster.Proxy != "" {
		proxy, err := url.Parse(cluster.Cluster.Proxy)
		if err != nil || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
			return nil, errors.New("its proxy-url is not an http, https or socks5 URL")
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	c := &Client{Server: server.String(), Namespace: "default", login: &login{entry: user, model: transport, turn: make(chan struct{}, 1), cluster: map[string]any{
		"server": server.String(), "certificate-authority-data": ca, "proxy-url": cluster.Cluster.Proxy, "config": cluster.pluginConfig(),
		"tls-server-name": secure.ServerName, "insecure-skip-tls-verify": secure.InsecureSkipVerify,
	}}}
	c.Files = []string{user.path(user.User.KeyFile), user.path(user.User.TokenFile)}
	c.Trusted = append(c.login.pluginFiles(), cluster.path(cluster.Cluster.CAFile))
	unset := func(file string) bool { return file == "" }
	c.Files, c.Trusted = slices.DeleteFunc(c.Files, unset), slices.DeleteFunc(c.Trusted, unset)
	if server.Scheme == "http" { // as for kubectl, credentials never go out in the clear
		c.login.entry = entry{}
	}
	return c, nil
}

// Refusal is the server's answer to a request that it did not carry out.
type Refusal struct {
	Code    int
	Message string

	late bool // an earlier try may have been carried out
}

func (r *Refusal) Error() string { return inert.Line(r.Message, 600) }

// Code returns the HTTP status of a Refusal, or 0 for any other error.
func Code(err error) int {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Code
	}
	return 0
}

type unsent struct{ error }

func (u unsent) Unwrap() error { return u.error }

// Harmless reports whether a request that failed is known to have changed nothing.
func Harmless(err error) bool {
	_, early := errors.AsType[unsent](err)
	refusal, refused := errors.AsType[*Refusal](err)
	return early || refused && refusal.Code/100 == 4 && !refusal.late
}

// send waits out a busy server, and fetches credentials afresh once if they are refused.
func (c *Client) send(ctx context.Context, method, path string, header http.Header, body []byte) (*http.Response, error) {
	var last *Refusal
	for try, late := 0, false; ; try++ {
		response, err := c.sendOnce(ctx, method, path, header, body)
		if late && Harmless(err) {
			return nil, last
		}
		if err != nil || response.StatusCode < http.StatusMultipleChoices {
			return response, err
		}
		refusal := &Refusal{late: late}
		text, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10))
		response.Body.Close()
		if json.Unmarshal(text, refusal) != nil {
			refusal.Message = string(bytes.TrimSpace(text))
		}
		refusal.Code, refusal.Message = response.StatusCode, cmp.Or(refusal.Message, response.Status)
		last, late = refusal, late || refusal.Code >= http.StatusInternalServerError
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		switch {
		case refusal.Code == http.StatusUnauthorized && try == 0:
		case seconds <= 0 || try == 5:
			return nil, refusal
		default:
			select {
			case <-time.After(time.Duration(seconds) * time.Second):
			case <-ctx.Done():
				return nil, refusal
			}
		}
	}
}

func (c *Client) sendOnce(ctx context.Context, method, path string, header http.Header, body []byte) (*http.Response, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, method, c.Server+path, bytes.NewReader(body))
	if err != nil {
		return nil, unsent{err}
	}
	if header != nil {
		request.Header = header.Clone()
	}
	request.Header.Set("User-Agent", "sable")
	request.Header.Set("Content-Type", "application/json")
	with, err := c.login.credentials(ctx)
	if err != nil {
		return nil, unsent{fmt.Errorf("getting credentials: %w", err)}
	}
	c.login.sign(request, with)
	response, err := with.transport.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		with.refused.Store(true)
	}
	if err != nil && !connected.Load() {
		err = unsent{err}
	}
	return response, err
}

// do sends in and decodes the answer into out. Either may be nil.
func (c *Client) do(ctx context.Context, method, path string, in, out any) (err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return unsent{err}
		}
	}
	response, err := c.send(ctx, method, path, nil, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if out == nil {
		return nil
	}
	return json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(out)
}

// List returns the items of the collection at path, which may have a query.
func List[T any](ctx context.Context, c *Client, path string) ([]T, error) {
	var list struct{ Items []T }
	err := c.do(ctx, http.MethodGet, path, nil, &list)
	return list.Items, err
}
