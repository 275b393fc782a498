package httpapi

import (
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/service"
)

// isSandboxFault reports whether a status of 500 or more is only E2B's way to say that a sandbox is gone or full.
func isSandboxFault(status int) bool {
	return status == http.StatusBadGateway || status == http.StatusInsufficientStorage
}

// e2bGuards applies the server's guards to a request of E2B's API.
type e2bGuards struct {
	s *Server
	x *exchange
}

func (g *e2bGuards) CheckName() error { return g.s.checkName(g.x.r) }

func (g *e2bGuards) Answered() bool { return g.x.w.status != 0 }

func (g *e2bGuards) Explain(err error) *api.Problem { return g.s.explain(g.x, err) }

func (g *e2bGuards) Authenticate(key string) (service.Caller, error) {
	err := g.s.authenticate(g.x, key)
	return g.x.caller, err
}

func (g *e2bGuards) AwaitBody(stallTimeout time.Duration) {
	if body := g.x.w.body; body != nil {
		body.credit = stallTimeout
	}
}

func (g *e2bGuards) Proxy(port *service.Port) (*httputil.ReverseProxy, error) {
	if g.s.proxy.base == nil {
		return nil, errNoProxy()
	}
	g.x.w.proxied = true
	return g.s.reverseProxy(port, ""), nil
}
