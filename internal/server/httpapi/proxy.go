package httpapi

import (
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/portproxy"
	"github.com/sable/sable/internal/server/apikeys"
	"github.com/sable/sable/internal/server/httpx"
	"github.com/sable/sable/internal/server/service"
)

// proxyAddress is where clients find the port proxy.
type proxyAddress struct {
	base   *url.URL // nil if there is no proxy
	domain string   // set if the token is the first label of the name
	direct bool     // see Options.ProxyDirect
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

// url returns the way to a token's port, for a client that reached the API as apiHost. It is an origin of its own where that can be.
func (a proxyAddress) url(token, apiHost string) string {
	if a.domain != "" {
		return strings.Replace(a.base.String(), "*", token, 1) + "/"
	}
	if u := a.seenFrom(apiHost); a.direct && u.Scheme == "http" && slices.Contains([]string{"127.0.0.1", "::1", "localhost"}, u.Hostname()) {
		return portproxy.LocalURL(token, u.Port())
	}
	return a.pathURL(token, apiHost)
}

// pathURL is the form for a client that cannot resolve a port's own name. It is "" if there is none.
func (a proxyAddress) pathURL(token, apiHost string) string {
	if a.domain != "" {
		return ""
	}
	return a.seenFrom(apiHost).String() + "/" + token + "/"
}

func (a proxyAddress) seenFrom(apiHost string) *url.URL {
	u := *a.base
	if ip, err := netip.ParseAddr(u.Hostname()); err == nil && ip.IsUnspecified() {
		u.Host = net.JoinHostPort(httpx.Hostname(apiHost), u.Port())
	}
	return &u
}

// tokenOf returns a request's token, and the part of its path that held it. The name
// comes first, so that a sandbox's page reaches nothing else from its origin.
func (a proxyAddress) tokenOf(r *http.Request) (token, prefix string) {
	if a.domain != "" {
		if label, ok := strings.CutSuffix(httpx.Hostname(r.Host), "."+a.domain); ok {
			return label, ""
		}
		return "", ""
	}
	if token, ok := portproxy.LocalToken(r.Host); ok && a.direct {
		return token, ""
	}
	token, _, _ = strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/")
	return token, "/" + token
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
		return &api.Port{Port: port.Number, Token: port.Token, URL: s.proxy.url(port.Token, x.r.Host), PathURL: s.proxy.pathURL(port.Token, x.r.Host)}, nil
	})
	act(s, s.operation("DELETE "+sandboxPath+"/ports/{port}", "concealPort", "End a port's URL. The token stops working, and its connections end."), func(x *exchange, _ *nothing) error {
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
		token, prefix := s.proxy.tokenOf(r)
		if err := s.checkName(r); err != nil && prefix != "" && s.proxy.direct {
			writeProblem(w, httpx.Problem(r.Context(), err))
			return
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
	target := portproxy.Target{Port: port.Number, Dial: port.Dial, Scheme: s.proxy.base.Scheme, Prefix: prefix}
	proxy := target.Proxy(slog.NewLogLogger(s.Logger.Handler(), slog.LevelDebug))
	rewrite := proxy.Rewrite
	proxy.Rewrite = func(r *httputil.ProxyRequest) {
		rewrite(r)
		if _, isKey := apikeys.IDOf(bearer(r.Out.Header)); isKey { // a client that sends its key everywhere must not hand it to the code
			r.Out.Header.Del("Authorization")
		}
	}
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) {
		writeProblem(w, api.PortUnreachable.Errorf("%s", target.Unreachable()))
	}
	return proxy
}
