package httpapi

import (
	"context"
	"net/http"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/service"
)

const (
	// maxSessions bounds one tenant's MCP sessions on one template.
	maxSessions   = 256
	sessionHeader = "Mcp-Session-Id"
)

// mcpSessions follows which of an endpoint's clients are still there.
type mcpSessions struct {
	mu      sync.Mutex
	clients map[*mcp.ServerSession]*service.Client
	byID    map[string]*service.Client
}

func followSessions(server *mcp.Server) *mcpSessions {
	s := &mcpSessions{clients: map[*mcp.ServerSession]*service.Client{}, byID: map[string]*service.Client{}}
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			return next(service.WithClient(ctx, s.client(request.GetSession().(*mcp.ServerSession))), method, request)
		}
	})
	return s
}

// client returns a session's client, which is noted at its first message.
func (s *mcpSessions) client(session *mcp.ServerSession) *service.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.byID[session.ID()]
	if c == nil {
		c = service.NewClient()
		s.clients[session], s.byID[session.ID()] = c, c
		go func() {
			_ = session.Wait() // however it ends
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.clients, session)
			delete(s.byID, session.ID())
		}()
	}
	return c
}

// enter notes a request until leave. For one that may start a session, it makes room.
func (s *mcpSessions) enter(r *http.Request) (leave func(), err error) {
	id := r.Header.Get(sessionHeader)
	if id == "" {
		return func() {}, s.makeRoom()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.byID[id]; c != nil {
		return c.Connect(r.Method == http.MethodGet), nil
	}
	return func() {}, nil
}

// makeRoom ends a session whose client is not connected, if there are as many as there may be.
func (s *mcpSessions) makeRoom() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.clients) >= maxSessions {
		session, found := service.LikeliestGone(s.clients)
		if !found {
			return api.QuotaExceeded.Errorf("you have %d MCP sessions whose clients are connected, which is the most; end one", maxSessions)
		}
		s.clients[session].StopCalls()
		delete(s.clients, session)
		go session.Close()
	}
	return nil
}
