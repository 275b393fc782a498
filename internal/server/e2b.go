package server

import (
	"context"
	"net/http"
	"net/http/httputil"
	"slices"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/e2bserver"
	"github.com/sable/sable/internal/service"
)

// tenantsAffair reports whether a status of 500 or more is only E2B's way to say that a sandbox is gone or full.
func tenantsAffair(status int) bool {
	return status == http.StatusBadGateway || status == http.StatusInsufficientStorage
}

// e2bGuards lends a request of E2B's API the guards that every other has.
type e2bGuards struct {
	s      *Server
	x      *exchange
	cancel context.CancelCauseFunc
	undo   []func()
}

func (s *Server) serveE2B(x *exchange, route *e2bserver.Route, cancel context.CancelCauseFunc) {
	g := &e2bGuards{s: s, x: x, cancel: cancel}
	defer func() {
		for _, step := range slices.Backward(g.undo) {
			step()
		}
	}()
	route.Serve(g, x.w, x.r)
}

func (g *e2bGuards) CheckName() error { return g.s.checkName(g.x.r) }

func (g *e2bGuards) Answered() bool { return g.x.w.status != 0 }

func (g *e2bGuards) Explain(err error) *api.Problem { return g.s.explain(g.x, err) }

func (g *e2bGuards) Authenticate(key string) (service.Caller, error) {
	stop, err := g.s.checkKey(g.x, key, g.cancel)
	if err == nil {
		g.undo = append(g.undo, func() { stop() })
	}
	return g.x.caller, err
}

func (g *e2bGuards) AwaitBody(patience time.Duration) {
	if body := g.x.w.body; body != nil {
		body.credit = patience
	}
}

func (g *e2bGuards) Proxy(port *service.Port) (*httputil.ReverseProxy, error) {
	if g.s.proxy.base == nil {
		return nil, errNoProxy()
	}
	return g.s.reverseProxy(port, ""), nil
}
