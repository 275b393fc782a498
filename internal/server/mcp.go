package server

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/mcpserver"
	"github.com/sable/sable/internal/server/httpskin"
	"github.com/sable/sable/internal/service"
)

const (
	// maxSessions bounds one tenant's MCP sessions on one template.
	maxSessions   = 256
	sessionHeader = "Mcp-Session-Id"
)

// mcpEndpoints has one for each tenant and template, so that a session's ID means nothing to another tenant.
type mcpEndpoints struct {
	mu  sync.Mutex
	all map[[2]string]*mcpEndpoint
}

type mcpEndpoint struct {
	turn    chan struct{} // held while the fields below are used
	server  *mcpserver.Server
	handler http.Handler
}

func (e *mcpEndpoints) get(tenant, template string) *mcpEndpoint {
	e.mu.Lock()
	defer e.mu.Unlock()
	key := [2]string{tenant, template}
	if e.all == nil {
		e.all = map[[2]string]*mcpEndpoint{}
	}
	if e.all[key] == nil {
		e.all[key] = &mcpEndpoint{turn: make(chan struct{}, 1)}
	}
	return e.all[key]
}

func (e *mcpEndpoints) close() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, endpoint := range e.all {
		endpoint.turn <- struct{}{}
		if server := endpoint.server; server != nil {
			err = errors.Join(err, server.Close())
			for session := range server.MCP.Sessions() {
				_ = session.Close()
			}
		}
		<-endpoint.turn
	}
	return err
}

func mcpHandler(server *mcpserver.Server, options mcp.StreamableHTTPOptions) http.Handler {
	options.MaxRequestBodyBytes = httpskin.MaxBody
	options.DisableLocalhostProtection = true // checkHost does that, and knows of --hostname
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server.MCP }, &options)
}

func (s *Server) serveMCP(x *exchange) error {
	query := x.r.URL.Query()
	if query.Has("sandbox") {
		return s.serveBoundMCP(x, query.Get("sandbox"))
	}
	server, handler, err := s.mcpFor(x, query.Get("template"))
	if err != nil {
		return err
	}
	if x.r.Header.Get(sessionHeader) == "" && len(slices.Collect(server.MCP.Sessions())) >= maxSessions {
		return api.QuotaExceeded.Errorf("you have %d MCP sessions, which is the most; end one with DELETE", maxSessions)
	}
	ctx := x.ctx()
	if x.r.Method == http.MethodGet { // it waits for notices for ever
		var cancel context.CancelFunc
		ctx, cancel = service.Until(ctx, s.Service.Draining())
		defer cancel()
	}
	handler.ServeHTTP(x.w, x.r.WithContext(ctx))
	return nil
}

// mcpFor returns the caller's endpoint for a template. Its first use starts a sandbox, to describe the tools.
func (s *Server) mcpFor(x *exchange, template string) (*mcpserver.Server, http.Handler, error) {
	template, limits, err := s.Service.Template(x.caller, template)
	if err != nil {
		return nil, nil, err
	}
	e, caller := s.mcp.get(x.caller.Tenant, template), x.caller
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-x.ctx().Done():
		return nil, nil, x.ctx().Err()
	}
	if e.server == nil {
		newSet := func() *service.Tools { return s.Service.Tools(caller, template) }
		definitions, err := newSet().Definitions(x.ctx())
		if err != nil {
			return nil, nil, err
		}
		e.server = mcpserver.New(definitions, newSet)
		e.handler = mcpHandler(e.server, mcp.StreamableHTTPOptions{SessionTimeout: limits.IdleTimeout})
	}
	return e.server, e.handler, nil
}

// serveBoundMCP needs no sessions, since the sandbox holds all the state.
func (s *Server) serveBoundMCP(x *exchange, id string) error {
	box, err := s.Service.Sandbox(x.caller, id)
	if err != nil {
		return err
	}
	defer box.Use()()
	definitions, err := box.Definitions(x.ctx())
	if err != nil {
		return err
	}
	server := mcpserver.New(definitions, box.Tools)
	context.AfterFunc(x.ctx(), func() { _ = server.Close() }) // bound tools have nothing to clean up
	mcpHandler(server, mcp.StreamableHTTPOptions{Stateless: true}).ServeHTTP(x.w, x.r)
	return nil
}
