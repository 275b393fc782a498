package tools

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/portproxy"
	"github.com/sable/sable/internal/protocol"
)

// ExposeFunc returns a URL at which the user reaches a port of a sandbox.
type ExposeFunc func(ctx context.Context, sandbox *sable.Sandbox, port int) (url string, err error)

func (s *Set) exposePort(ctx context.Context, sandbox *sable.Sandbox, args input) (*Output, error) {
	port, silent := int(args.integer("port")), ""
	if conn, err := sandbox.Dial(ctx, port); err == nil {
		conn.Close()
	} else if errors.As(err, new(*protocol.Failure)) { // the server may still be starting
		silent = " Nothing listens on that port yet."
	} else {
		return nil, err
	}
	expose := s.Expose
	if expose == nil {
		expose = s.exposed.expose
	}
	url, err := expose(ctx, sandbox, port)
	if err != nil {
		return nil, err
	}
	text := fmt.Sprintf("%s\nGive the user that URL, which reaches port %d for as long as this sandbox lives. You cannot open it; use localhost:%d.", url, port, port)
	return &Output{Text: text + silent, URL: url}, nil
}

// localPorts serves ports on this machine's loopback.
type localPorts struct {
	mu      sync.Mutex
	sandbox *sable.Sandbox
	urls    map[int]string
	ctx     context.Context // ends with the sandbox, or with close
	cancel  context.CancelFunc
	closed  bool
}

func (l *localPorts) expose(_ context.Context, sandbox *sable.Sandbox, port int) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return "", errClosed
	} else if err := sandbox.Err(); err != nil { // or it would take the place of the sandbox after it
		return "", err
	} else if l.sandbox != sandbox {
		l.begin(sandbox)
	}
	if url, ok := l.urls[port]; ok {
		return url, nil
	} else if len(l.urls) == portproxy.MaxPorts {
		return "", fmt.Errorf("the sandbox exposes %d ports, which is the most; serve on one of those", portproxy.MaxPorts)
	}
	url, err := portproxy.Serve(l.ctx, port, func(ctx context.Context) (net.Conn, error) { return sandbox.Dial(ctx, port) })
	if err == nil {
		l.urls[port] = url
	}
	return url, err
}

// begin starts afresh for a set's next sandbox.
func (l *localPorts) begin(sandbox *sable.Sandbox) {
	if l.cancel != nil {
		l.cancel()
	}
	ctx, cancel := context.WithCancel(context.Background())
	l.sandbox, l.urls, l.ctx, l.cancel = sandbox, map[int]string{}, ctx, cancel
	go func() {
		defer cancel()
		select {
		case <-sandbox.Done():
		case <-ctx.Done():
		}
	}()
}

func (l *localPorts) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.cancel != nil {
		l.cancel()
	}
}
