// Package httpapi is the HTTP front end of package service. docs/reference/api.md describes it.
package httpapi

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/server/console"
	"github.com/sable/sable/internal/server/e2bapi"
	"github.com/sable/sable/internal/server/httpx"
	"github.com/sable/sable/internal/server/service"
)

// Options set up a Server.
type Options struct {
	Service *service.Service
	// Authenticate returns whose key it is, or apikeys.ErrUnknown.
	Authenticate func(key string) (service.Caller, error)
	// Hosts are the names that the server answers to, besides localhost and addresses.
	Hosts []string
	// ProxyURL is where clients find Proxy, or "" if it is not served. A host
	// that starts with "*." gives each port a name of its own.
	ProxyURL string
	// ProxyDirect says that ProxyURL is the listener's own address. On loopback, each port then has a name beneath localhost.
	ProxyDirect bool
	// StallTimeout is how long a client may stall. It defaults to ten seconds.
	StallTimeout time.Duration
	Logger       *slog.Logger
	// LogOnly leaves out every route but the console's.
	LogOnly bool
}

// Server is the API's handler.
type Server struct {
	Options
	mux     *http.ServeMux
	conns   *connections
	api     huma.API
	proxy   proxyAddress
	mcp     sync.Map // of a tenant and a template to their *mcpEndpoint
	e2b     *e2bapi.Server
	console *console.Console
}

// New returns a server. The caller must Close it, and then the service.
func New(options Options) (*Server, error) {
	s := &Server{Options: options, mux: http.NewServeMux(), conns: newConnections(service.DivideDescriptors())}
	if s.StallTimeout == 0 {
		s.StallTimeout = 10 * time.Second
	}
	var err error
	if s.proxy, err = parseProxyURL(options.ProxyURL); err != nil {
		return nil, err
	}
	s.proxy.direct = options.ProxyDirect
	if err := s.addConsole(); err != nil || s.LogOnly {
		return s, err
	}
	s.api = newAPI(s.mux)
	s.addRoutes()
	s.e2b = e2bapi.New(s.Service, s.Hosts)
	return s, nil
}

// HTTP returns an http.Server for handler, which is s or s.Proxy(), with the limits on connections.
func (s *Server) HTTP(handler http.Handler) *http.Server {
	return &http.Server{
		Handler: s.conns.handle(handler), ConnContext: s.conns.accept, ConnState: s.conns.changed,
		ReadHeaderTimeout: s.StallTimeout, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 4 * httpx.MaxHeaders, // more, so that the refusal can be a problem document
		ErrorLog:       slog.NewLogLogger(s.Logger.Handler(), slog.LevelDebug),
	}
}

// Close ends the MCP sessions, and the console's check of the log.
func (s *Server) Close() (err error) {
	s.console.Close()
	for _, endpoint := range s.mcp.Range {
		err = errors.Join(err, endpoint.(*mcpEndpoint).close())
	}
	return err
}

// exchange is one request and its answer.
type exchange struct {
	w       *response
	r       *http.Request
	cancel  context.CancelCauseFunc // ends r's context
	caller  service.Caller
	sandbox *service.Sandbox // of a route with an {id}
	command *service.Command // of a route with a {command}
	visitor bool             // of a sandbox's port
	cause   error            // of a refusal, for the log
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

func (x *exchange) ctx() context.Context { return x.r.Context() }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := &exchange{}
	ctx := service.WithLinks(errdefs.WithSpelling(r.Context(), httpx.Spelling(r)), s.linksFor(r))
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, exchangeKey{}, x))
	defer cancel(nil)
	x.r, x.cancel = r.WithContext(ctx), cancel
	x.w = s.limitStalls(w, x.r)
	_, route := s.mux.Handler(r)
	var e2b *e2bapi.Route
	if !s.LogOnly {
		e2b = s.e2b.Route(x.r)
	}
	if e2b != nil {
		route = e2b.Name
	}
	defer s.finish(x, route, time.Now())

	x.w.Header().Set("X-Content-Type-Options", "nosniff")
	x.w.Header().Set("Cache-Control", "no-store")
	if e2b != nil {
		x.visitor = e2b.Visits()
		e2b.Serve(&e2bGuards{s, x}, x.w, x.r)
	} else if err := s.admit(x, route); err != nil {
		s.refuse(x, err)
	}
}

// admit takes a request past each guard in turn, the cheapest first, and serves it.
func (s *Server) admit(x *exchange, route string) error {
	if err := errors.Join(httpx.CheckHeaders(x.r), s.checkName(x.r), httpx.CheckOrigin(x.r)); err != nil {
		return err
	}
	if !isPublic(route) {
		if err := s.authenticate(x, bearer(x.r.Header)); err != nil {
			return err
		}
		leave, err := s.Service.Enter(x.caller)
		if err != nil {
			return err
		}
		defer leave()
		if route == "" {
			return s.noRoute(x)
		}
		if route != routeUpload && x.r.ContentLength != 0 {
			release, err := s.reserveBody(x)
			if err != nil {
				return err
			}
			defer release()
			if err := readJSON(x.r); err != nil {
				return err
			}
		}
	}
	s.mux.ServeHTTP(x.w, x.r)
	return nil
}

func (s *Server) noRoute(x *exchange) error {
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, route := s.mux.Handler(&http.Request{Method: method, URL: x.r.URL}); route != "" {
			x.w.Header().Add("Allow", method)
		}
	}
	allowed := x.w.Header().Values("Allow")
	if len(allowed) == 0 {
		return api.NotFound.Errorf("there is no such route; GET /openapi.json lists them")
	}
	x.w.Header().Set("Allow", strings.Join(allowed, ", "))
	return api.MethodNotAllowed.Errorf("this route does not take that method; use %s", strings.Join(allowed, ", "))
}

// finish answers a panic, and logs and counts the request.
func (s *Server) finish(x *exchange, route string, begun time.Time) {
	panicked := recover()
	abort := panicked != nil && x.w.status != 0
	if panicked != nil && panicked != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
		s.Logger.Error("panic", "route", route, "value", panicked, "stack", string(debug.Stack()))
		s.refuse(x, errors.New("the server failed; its log has more"))
	}
	x.w.finish()
	s.Service.Metrics.Requests.WithLabelValues(x.caller.Tenant, route, strconv.Itoa(x.w.status)).Inc()
	s.Service.Metrics.RequestSeconds.WithLabelValues(x.caller.Tenant, route).Observe(time.Since(begun).Seconds())

	level := slog.LevelInfo
	if x.w.status >= http.StatusInternalServerError && !isSandboxFault(x.w.status) && route != routeHealth && s.Service.Draining().Err() == nil {
		level = slog.LevelError
	} else if isPolled(route) {
		level = slog.LevelDebug
	}
	if s.Logger.Enabled(x.ctx(), level) {
		attrs := []any{"method", termsafe.Line(x.r.Method, 10), "path", termsafe.Line(x.r.URL.Path, 200), "status", x.w.status,
			"ms", float64(time.Since(begun).Microseconds()) / 1000, "tenant", x.caller.Tenant, "remote", x.r.RemoteAddr}
		if x.cause != nil {
			attrs = append(attrs, "error", termsafe.Line(errdefs.SpellingOf(x.ctx()).Message(x.cause), 1000))
		}
		s.Logger.Log(x.ctx(), level, "request", attrs...)
	}
	linger := writeStallFactor * s.StallTimeout
	if x.caller.Tenant == "" { // a client with no key cannot hold a connection for long
		linger = s.StallTimeout / 10
	}
	if abort {
		x.w.dropBody(x.ctx(), 0)
		panic(http.ErrAbortHandler)
	}
	x.w.dropBody(s.Service.Draining(), linger)
}
