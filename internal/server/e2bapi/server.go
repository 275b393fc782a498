// Package e2bapi is the front end on package service that E2B's SDKs speak to. docs/reference/e2b.md describes it.
//
// E2B has three servers: the control plane, and in each sandbox a daemon (envd)
// and a code interpreter. Here the host serves all three, so none runs in the sandbox.
//
// The server always tells the SDK a domain, so a missing variable sends no sandbox's traffic to E2B's own service.
// allow_internet_access opens nothing because older SDKs send it unasked. The SDKs run /bin/bash -l, and an
// /etc/profile may replace PATH, so the home folder starts with a .profile that puts it back. A command that this API
// started is forgotten 30 seconds after its end. The traffic token can manage contexts too, since the SDKs send no
// other for that, but cannot run code.
//
//   - Tokens: stand for the key that created the sandbox or connected to it. They count against its tenant, and end
//     with its revocation, as do signed URLs and port names.
//   - Metrics: a sample at each request, and every 5 seconds while the sandbox is in use; the last 720 are kept.
//     mem_cache is 0.
//   - Retries: a create with the Idempotency-Key of a live sandbox returns that one.
package e2bapi

import (
	"crypto/cipher"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpx"
	"github.com/sable/sable/internal/server/service"
)

// The ports by which a request names the sandbox's own two servers.
const (
	envdPort        = 49983
	interpreterPort = 49999
)

// Guards are the checks of package httpapi, bound to one request.
type Guards interface {
	// CheckName refuses a Host that is not one of the server's names.
	CheckName() error
	// Authenticate says whose key it is, and cancels the request if that is revoked.
	Authenticate(key string) (service.Caller, error)
	// AwaitBody lets the next read of the body wait that long.
	AwaitBody(timeout time.Duration)
	// Explain notes why the request failed, and says what that means to the client.
	Explain(err error) *api.Problem
	// Answered reports whether the status has been sent.
	Answered() bool
	// Proxy fails if the operator has not opened sandboxes' ports.
	Proxy(port *service.Port) (*httputil.ReverseProxy, error)
}

// Server is safe for concurrent use.
type Server struct {
	service *service.Service
	domains []string    // beneath which the server answers to every name
	sealer  cipher.AEAD // of tickets

	control, envd, interpreter routes

	creating sync.Map // of each creation in progress to a chan that is closed at its end
}

// New takes the server's host names, of which those like "*.example.com" count.
func New(svc *service.Service, hosts []string) *Server {
	s := &Server{service: svc, sealer: newSealer()}
	for _, host := range hosts {
		if domain, ok := strings.CutPrefix(httpx.Hostname(host), "*."); ok {
			s.domains = append(s.domains, domain)
		}
	}
	s.addControlRoutes()
	s.addTemplateRoutes()
	s.addProcessRoutes()
	s.addFileRoutes()
	s.addInterpreterRoutes()
	return s
}

// Route says how one request is admitted and served.
type Route struct {
	Name string // one of a fixed set

	server  *Server
	target  target
	admit   func(*exchange) error
	handle  handler
	dialect dialect
}

// Route returns nil if the request is not E2B's.
func (s *Server) Route(r *http.Request) *Route {
	route := &Route{server: s, target: s.targetOf(r), admit: (*exchange).admitToken}
	var table *routes
	switch t := route.target; {
	case t.id == "" && r.URL.Path != filesPath:
		route.handle, route.Name = s.control.find(r)
		if route.handle == nil {
			return nil
		}
		route.admit = (*exchange).admitKey
		if route.Name == uploadPattern {
			route.admit = (*exchange).admitTicket
		}
	case t.id == "" || t.port == envdPort:
		table = &s.envd
		if strings.HasPrefix(r.URL.Path, processPath) || strings.HasPrefix(r.URL.Path, filesystemPath) {
			route.dialect = connectErrors
		}
	case t.port == interpreterPort:
		table, route.dialect = &s.interpreter, textErrors
	default:
		route.Name, route.admit, route.handle = "port", (*exchange).admitVisitor, visit
	}
	if table != nil {
		route.handle, route.Name = table.find(r)
		if route.handle == nil {
			route.handle = noRoute
		}
	}
	route.Name = strings.TrimSpace("E2B " + route.Name)
	return route
}

// Serve answers the request, with an error if it fails.
func (route *Route) Serve(guards Guards, w http.ResponseWriter, r *http.Request) {
	x := &exchange{Guards: guards, Route: route, w: w, r: r}
	defer x.finish()
	err := httpx.CheckHeaders(x.r)
	if err == nil && !route.server.isNamed(r.Host) {
		err = x.CheckName()
	}
	if err == nil {
		err = route.admit(x)
	}
	if err == nil {
		err = route.handle(x)
	}
	if err != nil {
		x.fail(err)
	}
}

type handler func(*exchange) error

// routes matches patterns of http.ServeMux.
type routes struct {
	mux      http.ServeMux
	handlers map[string]handler
}

func (t *routes) add(handle handler, patterns ...string) {
	if t.handlers == nil {
		t.handlers = map[string]handler{}
	}
	for _, pattern := range patterns {
		t.handlers[pattern] = handle
		t.mux.Handle(pattern, http.NotFoundHandler())
	}
}

// find returns nil if nothing matches. It gives r the values of the pattern's wildcards, which may hold an escaped slash.
func (t *routes) find(r *http.Request) (handler, string) {
	_, pattern := t.mux.Handler(r)
	parts := strings.Split(r.URL.EscapedPath(), "/")
	for i, part := range strings.Split(pattern, "/") {
		if strings.HasPrefix(part, "{") && i < len(parts) {
			value, _ := url.PathUnescape(parts[i]) // it has been parsed before
			r.SetPathValue(strings.Trim(part, "{}"), value)
		}
	}
	return t.handlers[pattern], pattern
}

func noRoute(*exchange) error {
	return unsupported("this call", "use another")
}
