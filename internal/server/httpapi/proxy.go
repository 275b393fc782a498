package httpapi

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/apikeys"
	"github.com/sable/sable/internal/server/httpx"
	"github.com/sable/sable/internal/server/service"
)

// opaqueOrigin lets a page run, but not as the origin that all sandboxes share.
const opaqueOrigin = "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads"

// proxyAddress is where clients find the port proxy.
type proxyAddress struct {
	base   *url.URL // nil if there is no proxy
	domain string   // set if the token is the first label of the name
}

func parseProxyURL(text string) (proxyAddress, error) {
	if text == "" {
		return proxyAddress{}, nil
	}
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || *u != (url.URL{Scheme: u.Scheme, Host: u.Host}) {
		return proxyAddress{}, errdefs.Invalidf("%q cannot be the proxy's URL; write one such as https://ports.example.com or 'https://*.example.com', with no path", text)
	}
	address := proxyAddress{base: u}
	if domain, ok := strings.CutPrefix(httpx.Hostname(u.Host), "*."); ok {
		address.domain = domain
	}
	return address, nil
}

// url returns the way to a token's port, for a client that reached the API as apiHost.
func (a proxyAddress) url(token, apiHost string) string {
	if a.domain != "" {
		return strings.Replace(a.base.String(), "*", token, 1) + "/"
	}
	u := *a.base
	if ip, err := netip.ParseAddr(u.Hostname()); err == nil && ip.IsUnspecified() {
		u.Host = net.JoinHostPort(httpx.Hostname(apiHost), u.Port())
	}
	return u.String() + "/" + token + "/"
}

func errNoProxy() error {
	return api.Unsupported.Errorf("this server has no port proxy; ask the operator to start it with `sable serve --proxy-listen`")
}

func (s *Server) addPortRoutes() {
	answer(s, created(s.operation("POST "+sandboxPath+"/ports", "exposePort", "Get a URL that reaches a port")), func(x *exchange, in *body[api.Expose]) (*api.Port, error) {
		if s.proxy.base == nil {
			return nil, errNoProxy()
		}
		port, err := x.sandbox.Expose(in.Body.Port)
		if err != nil {
			return nil, err
		}
		return &api.Port{Port: port.Number, Token: port.Token, URL: s.proxy.url(port.Token, x.r.Host)}, nil
	})
	act(s, s.operation("DELETE "+sandboxPath+"/ports/{port}", "concealPort", "End a port's URL"), func(x *exchange, _ *nothing) error {
		number, _ := strconv.Atoi(x.r.PathValue("port")) // no port is 0
		return x.sandbox.Unexpose(number)
	})
}

// Proxy returns the handler that reaches ports. It must have a listener of its
// own: what it serves is a sandbox's, and must never share the API's origin.
func (s *Server) Proxy() http.Handler {
	return http.HandlerFunc(func(raw http.ResponseWriter, r *http.Request) {
		r = r.WithContext(r.Context()) // a copy, whose body can be replaced
		w := s.limitStalls(raw, r)
		w.proxied = true
		defer w.dropBody(r.Context(), 0)
		token, prefix := "", ""
		if s.proxy.domain == "" {
			token, _, _ = strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/")
			prefix = "/" + token
		} else if label, ok := strings.CutSuffix(httpx.Hostname(r.Host), "."+s.proxy.domain); ok {
			token = label
		}
		ctx, port, leave, err := s.Service.Visit(r.Context(), token)
		if err != nil {
			writeProblem(w, httpx.Problem(r.Context(), err))
			return
		}
		defer leave()
		if err := s.conns.claim(r, holder{port.Tenant(), true}, false); err != nil {
			writeProblem(w, httpx.Problem(r.Context(), err))
			return
		}
		if r.URL.Path == prefix && r.Header.Get("Upgrade") == "" { // relative links need the slash
			http.Redirect(w, r, (&url.URL{Path: prefix + "/", RawQuery: r.URL.RawQuery}).String(), http.StatusTemporaryRedirect)
			return
		}
		s.reverseProxy(port, prefix).ServeHTTP(w, r.WithContext(ctx))
	})
}

func (s *Server) reverseProxy(port *service.Port, prefix string) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		// No connection outlives its request, so none can reach another sandbox or outlast its token.
		Transport: &http.Transport{
			DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return port.Dial(ctx) },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 2 * httpx.MaxHeaders, ResponseHeaderTimeout: 10 * time.Minute,
		},
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(s.Logger.Handler(), slog.LevelDebug),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetXForwarded()
			u, header := r.Out.URL, r.Out.Header
			u.Scheme, u.Host = "http", "localhost:"+strconv.Itoa(port.Number)
			u.Path, u.RawPath = strings.TrimPrefix(u.Path, prefix), strings.TrimPrefix(u.RawPath, prefix)
			header.Set("X-Forwarded-Proto", s.proxy.base.Scheme)
			if _, isKey := apikeys.IDOf(bearer(header)); isKey { // a client that sends its key everywhere must not hand it to the code
				header.Del("Authorization")
			}
			if prefix != "" {
				r.Out.Host = u.Host
				header.Set("X-Forwarded-Prefix", prefix)
				header.Del("Cookie") // cookies ignore ports, so these may be any service's on this host
			}
		},
		ModifyResponse: func(r *http.Response) error {
			confine(r.Header, prefix)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			writeProblem(w, api.PortUnreachable.Errorf("nothing answers HTTP on port %d of the sandbox; start a server on its loopback", port.Number))
		},
	}
}

// confine keeps a sandbox's answer from acting on more than its own URL.
func confine(header http.Header, prefix string) {
	for _, name := range []string{"Alt-Svc", "Clear-Site-Data", "Service-Worker-Allowed", "Strict-Transport-Security", "X-Accel-Redirect"} {
		header.Del(name)
	}
	header.Set("Referrer-Policy", "same-origin") // the URL holds the token
	if prefix == "" {
		return
	}
	header.Del("Set-Cookie")
	header.Add("Content-Security-Policy", opaqueOrigin)
	if to := header.Get("Location"); strings.HasPrefix(to, "/") && !strings.HasPrefix(to, "//") && !strings.HasPrefix(to, prefix+"/") {
		header.Set("Location", prefix+to)
	}
}
