// Package portproxy carries HTTP and WebSockets from a URL to a port in a sandbox.
// The URL holds a token, which is the only credential.
package portproxy

import (
	"context"
	"crypto/rand"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// MaxPorts bounds the ports that one sandbox exposes.
	MaxPorts = 16
	// MaxVisitors bounds the proxied requests in progress to one sandbox.
	MaxVisitors = 64

	// OpaqueOrigin lets a page run, but not as the origin that all sandboxes share.
	OpaqueOrigin = "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads"

	tokenLength    = 26
	maxHeaderBytes = 64 << 10
)

// NewToken returns 130 random bits, fit to be a DNS label.
func NewToken() string { return strings.ToLower(rand.Text()[:tokenLength]) }

// Target is where a request goes, and how it came.
type Target struct {
	Port int
	Dial func(context.Context) (net.Conn, error)
	// Scheme is that of the visitor's URL.
	Scheme string
	// Prefix is the part of the path that holds the token, or "" if the port has an origin of its own.
	Prefix string
}

// Unreachable is what to tell a visitor when the proxy fails.
func (t Target) Unreachable() string {
	return "nothing answers HTTP on port " + strconv.Itoa(t.Port) + " of the sandbox; start a server on its loopback"
}

// Proxy returns a handler for requests whose token has been checked.
func (t Target) Proxy(errorLog *log.Logger) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		// No connection outlives its request, so none can reach another sandbox or outlast its token.
		Transport: &http.Transport{
			DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return t.Dial(ctx) },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes, ResponseHeaderTimeout: 10 * time.Minute,
		},
		FlushInterval: -1,
		ErrorLog:      errorLog,
		Rewrite:       t.rewrite,
		ModifyResponse: func(r *http.Response) error {
			t.confine(r.Header)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(w, t.Unreachable(), http.StatusBadGateway)
		},
	}
}

func (t Target) rewrite(r *httputil.ProxyRequest) {
	r.SetXForwarded()
	u, header := r.Out.URL, r.Out.Header
	u.Scheme, u.Host = "http", "localhost:"+strconv.Itoa(t.Port)
	u.Path, u.RawPath = strings.TrimPrefix(u.Path, t.Prefix), strings.TrimPrefix(u.RawPath, t.Prefix)
	u.RawQuery = r.In.URL.RawQuery // as it came, since the proxy reads none of it
	header.Set("X-Forwarded-Proto", t.Scheme)
	if t.Prefix != "" {
		r.Out.Host = u.Host
		header.Set("X-Forwarded-Prefix", t.Prefix)
		header.Del("Cookie") // cookies ignore ports, so these may be any service's on this host
	}
}

// confine keeps a sandbox's answer from acting on more than its own URL.
func (t Target) confine(header http.Header) {
	for _, name := range []string{"Alt-Svc", "Clear-Site-Data", "Service-Worker-Allowed", "Strict-Transport-Security", "X-Accel-Redirect"} {
		header.Del(name)
	}
	header.Set("Referrer-Policy", "same-origin") // the URL holds the token
	if to := header.Get("Location"); to != "" {
		header.Set("Location", t.relocate(to))
	}
	if t.Prefix != "" {
		header.Del("Set-Cookie")
		header.Add("Content-Security-Policy", OpaqueOrigin)
	}
	for i, cookie := range header["Set-Cookie"] {
		header["Set-Cookie"][i] = withoutDomain(cookie)
	}
}

// relocate keeps a redirect beneath the port's URL, if the server meant its own address.
func (t Target) relocate(to string) string {
	for _, own := range []string{"localhost", "127.0.0.1", "0.0.0.0", "[::1]"} {
		if u, err := url.Parse(to); err == nil && u.Scheme == "http" && u.Host == own+":"+strconv.Itoa(t.Port) {
			u.Scheme, u.Host, u.User = "", "", nil
			to = "/" + strings.TrimLeft(u.String(), "/")
		}
	}
	if strings.HasPrefix(to, "/") && !strings.HasPrefix(to, "//") && !strings.HasPrefix(to, t.Prefix+"/") {
		return t.Prefix + to
	}
	return to
}

// withoutDomain makes a cookie that of the port's own name, and not of the domain that all ports share.
func withoutDomain(cookie string) string {
	parts := strings.Split(cookie, ";")
	attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
		name, _, _ := strings.Cut(attribute, "=")
		return strings.EqualFold(strings.TrimSpace(name), "Domain")
	})
	return strings.Join(parts[:1+len(attributes)], ";")
}
