package httpapi

import (
	"context"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/mcpapi"
	"github.com/sable/sable/internal/server/service"
)

// sessionGrace is how long a session outlasts its idle sandbox. A host whose session
// is gone starts another without a word, so only this one can tell the model of the loss.
const sessionGrace = 24 * time.Hour

// mcpEndpoint serves one tenant's sessions on one template, so that a session's ID means nothing to another tenant.
type mcpEndpoint struct {
	turn     chan struct{} // held while the fields below are set, which happens once
	server   *mcpapi.Server
	handler  http.Handler
	sessions *mcpSessions
}

func (e *mcpEndpoint) close() error {
	e.turn <- struct{}{}
	defer func() { <-e.turn }()
	if e.server == nil {
		return nil
	}
	err := e.server.Close()
	for session := range e.server.MCP.Sessions() {
		_ = session.Close()
	}
	return err
}

func mcpHandler(server *mcpapi.Server, options mcp.StreamableHTTPOptions) http.Handler {
	options.MaxRequestBodyBytes = api.MaxBody
	options.DisableLocalhostProtection = true // checkName does that, and knows of --hostname
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server.MCP }, &options)
}

func (s *Server) serveMCP(x *exchange) error {
	query := x.r.URL.Query()
	if query.Has("sandbox") {
		return s.serveBoundMCP(x, query.Get("sandbox"))
	}
	e, err := s.mcpFor(x, query.Get("template"))
	if err != nil {
		return err
	}
	leave, err := e.sessions.enter(x.r)
	if err != nil {
		return err
	}
	defer leave()
	ctx := service.WithKey(x.ctx(), x.caller.Key)
	if x.r.Method == http.MethodGet { // it waits for notices for ever
		var cancel context.CancelFunc
		ctx, cancel = service.Until(ctx, s.Service.Draining())
		defer cancel()
	}
	e.handler.ServeHTTP(x.w, x.r.WithContext(ctx))
	return nil
}

// mcpFor returns the caller's endpoint for a template. Its first use starts a sandbox, to describe the tools.
func (s *Server) mcpFor(x *exchange, template string) (*mcpEndpoint, error) {
	cfg, err := s.Service.Template(x.caller, template)
	if err != nil {
		return nil, err
	}
	template, limits := cfg.Template, cfg.Limits
	tenant := x.caller.Tenant
	stored, _ := s.mcp.LoadOrStore([2]string{tenant, template}, &mcpEndpoint{turn: make(chan struct{}, 1)})
	e := stored.(*mcpEndpoint)
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-x.ctx().Done():
		return nil, x.ctx().Err()
	}
	if e.server == nil {
		newSet := func() *service.Tools { return s.Service.Tools(tenant, template) }
		definitions, err := newSet().Definitions(service.WithKey(x.ctx(), x.caller.Key))
		if err != nil {
			return nil, err
		}
		e.server = mcpapi.New(definitions, newSet)
		e.sessions = followSessions(e.server.MCP)
		var options mcp.StreamableHTTPOptions
		if limits.IdleTimeout != 0 {
			options.SessionTimeout = limits.IdleTimeout + sessionGrace
		}
		e.handler = mcpHandler(e.server, options)
	}
	return e, nil
}

// serveBoundMCP needs no sessions, since the sandbox holds all the state.
func (s *Server) serveBoundMCP(x *exchange, id string) error {
	sandbox, err := s.Service.Sandbox(x.caller, id)
	if err != nil {
		return err
	}
	defer sandbox.Use()()
	definitions, err := sandbox.Definitions(x.ctx())
	if err != nil {
		return err
	}
	server := mcpapi.New(definitions, sandbox.NewTools)
	context.AfterFunc(x.ctx(), func() { _ = server.Close() }) // bound tools have nothing to clean up
	mcpHandler(server, mcp.StreamableHTTPOptions{Stateless: true}).ServeHTTP(x.w, x.r)
	return nil
}
