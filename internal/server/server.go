// Package server is the HTTP skin on package service. docs/api.md describes it.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/console"
	"github.com/sable/sable/internal/e2bserver"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/metrics"
	"github.com/sable/sable/internal/server/httpskin"
	"github.com/sable/sable/internal/service"
)

// Options set up a Server.
type Options struct {
	Service *service.Service
	// Authenticate returns whose key it is, or keys.ErrUnknown.
	Authenticate func(key string) (service.Caller, error)
	// Hosts are the names that the server answers to, besides localhost and addresses.
	Hosts []string
	// ProxyURL is where clients find Proxy, or "" if it is not served. A host
	// that starts with "*." gives each port a name of its own.
	ProxyURL string
	// Patience is how long a client may stall. It defaults to ten seconds.
	Patience time.Duration
	Logger   *slog.Logger
	// LogOnly leaves out every route but the console's.
	LogOnly bool
}

// Server is the API's handler.
type Server struct {
	Options
	mux      *http.ServeMux
	api      huma.API
	proxy    proxyAddress
	mcp      mcpEndpoints
	e2b      *e2bserver.Skin
	console  *console.Console
	requests *metrics.Family
	seconds  *metrics.Family
}

// New returns a server. The caller must Close it, and then the service.
func New(options Options) (*Server, error) {
	s := &Server{Options: options, mux: http.NewServeMux()}
	if s.Patience == 0 {
		s.Patience = 10 * time.Second
	}
	var err error
	if s.proxy, err = parseProxyURL(options.ProxyURL); err != nil {
		return nil, err
	}
	s.requests = s.Service.Metrics.New("counter", "sable_http_requests_total", "Requests that were answered.", "route", "status")
	s.seconds = s.Service.Metrics.New("histogram", "sable_http_request_seconds", "Time to answer a request.", "route")
	if err := s.addConsole(); err != nil || s.LogOnly {
		return s, err
	}
	s.api = newAPI(s.mux)
	s.addRoutes()
	s.e2b = e2bserver.New(s.Service, s.Hosts)
	return s, nil
}

// HTTP returns an http.Server for handler, which is s or s.Proxy(), with the limits on connections.
func (s *Server) HTTP(handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler, ReadHeaderTimeout: s.Patience, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 4 * httpskin.MaxHeaders, // more, so that the refusal can be a problem document
		ErrorLog:       slog.NewLogLogger(s.Logger.Handler(), slog.LevelDebug),
	}
}

// Close ends the MCP sessions, and the console's check of the log.
func (s *Server) Close() error {
	s.console.Close()
	return s.mcp.close()
}

// exchange is one request and its answer.
type exchange struct {
	w      *response
	r      *http.Request
	caller service.Caller
	box    *service.Box // of a route with an {id}
	cause  error        // of a refusal, for the log
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

func (x *exchange) ctx() context.Context { return x.r.Context() }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := &exchange{}
	ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), exchangeKey{}, x))
	defer cancel(nil)
	x.r = r.WithContext(ctx)
	x.w = s.watch(w, x.r)
	_, route := s.mux.Handler(r)
	var e2b *e2bserver.Route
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
		s.serveE2B(x, e2b, cancel)
	} else if err := s.admit(x, route, cancel); err != nil {
		s.refuse(x, err)
	}
}

// admit takes a request past each guard in turn, the cheapest first, and serves it.
func (s *Server) admit(x *exchange, route string, cancel context.CancelCauseFunc) error {
	if err := errors.Join(httpskin.CheckHeaders(x.r), s.checkHost(x.r)); err != nil {
		return err
	}
	if !isPublic(route) {
		stop, err := s.authenticate(x, cancel)
		if err != nil {
			return err
		}
		defer stop()
		buffered, err := bufferedBytes(x.r, route)
		if err != nil {
			return err
		}
		leave, err := s.Service.Enter(x.caller, buffered)
		if err != nil {
			return err
		}
		defer leave()
		if route == "" {
			return s.noRoute(x)
		}
		if buffered > 0 {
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
	s.requests.Add(1, x.caller.Tenant, route, strconv.Itoa(x.w.status))
	s.seconds.Since(begun, x.caller.Tenant, route)

	level := slog.LevelInfo
	if x.w.status >= http.StatusInternalServerError && !tenantsAffair(x.w.status) && s.Service.Draining().Err() == nil {
		level = slog.LevelError
	} else if isChatter(route) {
		level = slog.LevelDebug
	}
	if s.Logger.Enabled(x.ctx(), level) {
		attrs := []any{"method", inert.Line(x.r.Method, 10), "path", inert.Line(x.r.URL.Path, 200), "status", x.w.status,
			"ms", float64(time.Since(begun).Microseconds()) / 1000, "tenant", x.caller.Tenant, "remote", x.r.RemoteAddr}
		if x.cause != nil {
			attrs = append(attrs, "error", inert.Line(x.cause.Error(), 1000))
		}
		s.Logger.Log(x.ctx(), level, "request", attrs...)
	}
	if abort {
		panic(http.ErrAbortHandler)
	}
}
