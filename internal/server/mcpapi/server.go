// Package mcpapi serves Sable's tools over the Model Context Protocol.
package mcpapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/service"
	"github.com/sable/sable/tools"
)

// progressEvery is how often a call that is still running says so.
const progressEvery = time.Second

// Set is a tools.Set, or what stands before one.
type Set interface {
	Call(ctx context.Context, name string, arguments json.RawMessage) (*tools.Output, error)
	Close() error
}

// Server gives each MCP session a set of tools of its own, on any transport.
type Server struct {
	// MCP is what to Run on a transport, or to give a streamable HTTP handler.
	MCP *mcp.Server

	newSet func() Set
	ctx    context.Context // ends with Close
	cancel context.CancelFunc

	mu     sync.Mutex
	sets   map[*mcp.ServerSession]Set // nil once closed
	failed error                      // the first clean-up that failed
}

// New returns a server of the tools that definitions describe. newSet is called
// at a session's first tool call, and its set is closed when the session ends.
// Stateless HTTP has a session for each request, so state lasts there only if
// newSet binds a sandbox that exists.
func New[S Set](definitions []tools.Definition, newSet func() S) *Server {
	s := &Server{newSet: func() Set { return newSet() }, sets: map[*mcp.ServerSession]Set{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.MCP = mcp.NewServer(&mcp.Implementation{Name: "sable", Title: "Sable sandbox", Version: version.Release}, &mcp.ServerOptions{
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
		Instructions: instructions,
	})
	for _, d := range definitions {
		s.MCP.AddTool(&mcp.Tool{
			Name: d.Name, Description: d.Description, InputSchema: d.Schema,
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: d.ReadOnly, DestructiveHint: &d.Destructive, OpenWorldHint: &d.OpenWorld},
		}, s.call)
	}
	// The SDK answers an unknown tool with a protocol error, which a host need not show to the model.
	s.MCP.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			call, ok := request.(*mcp.CallToolRequest)
			if ok && call.Params != nil && !slices.ContainsFunc(definitions, func(d tools.Definition) bool { return d.Name == call.Params.Name }) {
				return s.call(ctx, call)
			}
			return next(ctx, method, request)
		}
	})
	return s
}

func (s *Server) call(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	set, err := s.set(request.Session)
	if err != nil {
		return nil, err
	}
	ctx, cancel := service.Until(errdefs.WithSpelling(ctx, config.Key), s.ctx)
	defer cancel()
	defer reportProgress(ctx, request)()
	out, err := set.Call(ctx, request.Params.Name, request.Params.Arguments)
	if ctx.Err() != nil && err != nil {
		return nil, err
	}
	if errors.Is(err, service.ErrOverloaded) {
		out = &tools.Output{IsError: true, Text: "Error: " + errdefs.SpellingOf(ctx).Message(err)}
	} else if err != nil {
		out = &tools.Output{IsError: true, Text: "Error: no sandbox could be started, which only the user can put right: " + termsafe.Line(errdefs.SpellingOf(ctx).Message(err), 2000)}
	}
	return result(out, takesStructured(request)), nil
}

// reportProgress keeps a client that asked for progress informed. None is sent after stop returns.
func reportProgress(ctx context.Context, request *mcp.CallToolRequest) (stop func()) {
	token := request.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	done, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		tick := time.NewTicker(progressEvery)
		defer tick.Stop()
		for begun := time.Now(); ; {
			select {
			case <-done:
				return
			case <-tick.C:
				elapsed := time.Since(begun)
				// A client that is gone shows in the call's own answer.
				_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
					ProgressToken: token, Progress: elapsed.Seconds(), Message: fmt.Sprintf("running for %s", elapsed.Round(time.Second)),
				})
			}
		}
	}()
	return func() { close(done); <-stopped }
}

func (s *Server) set(session *mcp.ServerSession) (Set, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sets == nil {
		return nil, errors.New("the server is shutting down")
	}
	set, ok := s.sets[session]
	if !ok {
		set = s.newSet()
		s.sets[session] = set
		go func() {
			_ = session.Wait() // however it ends
			s.release(session, set)
		}()
	}
	return set, nil
}

func (s *Server) release(session *mcp.ServerSession, set Set) {
	err := set.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sets, session)
	if s.failed == nil {
		s.failed = err
	}
}

// Close cancels every call, and returns when every session's sandbox is
// destroyed. It reports the first that could not be cleaned up.
func (s *Server) Close() error {
	s.cancel()
	s.mu.Lock()
	sets := s.sets
	s.sets = nil
	s.mu.Unlock()
	var all sync.WaitGroup
	for session, set := range sets {
		all.Go(func() { s.release(session, set) })
	}
	all.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failed
}
