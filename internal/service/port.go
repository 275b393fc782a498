package service

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"net"
	"strings"

	"github.com/sable/sable/internal/api"
)

const (
	maxPorts = 16
	// maxVisitors bounds a sandbox's proxied requests in progress. They are kept
	// apart from its tenant's requests, or a shared URL could lock the owner out.
	maxVisitors = 64
)

// Port is a port of a sandbox that its token reaches.
type Port struct {
	Number int
	Token  string // 130 random bits, fit to be a DNS label

	box    *Box
	ctx    context.Context
	cancel context.CancelFunc
}

// Expose gives a port a token, or returns the one that it has.
func (b *Box) Expose(number int) (*Port, error) {
	s := b.service
	s.mu.Lock()
	defer s.mu.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.ports[number]; p != nil {
		return p, nil
	}
	if len(b.ports) == maxPorts {
		return nil, api.Conflict.Errorf("the sandbox exposes %d ports, which is the most; close one first", maxPorts)
	}
	p := &Port{Number: number, Token: strings.ToLower(rand.Text()), box: b}
	p.ctx, p.cancel = context.WithCancel(b.ctx)
	key := sha256.Sum256([]byte(p.Token))
	b.ports[number], s.ports[key] = p, p
	context.AfterFunc(p.ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.ports, key)
	})
	return p, nil
}

// Conceal ends a port's token and its connections.
func (b *Box) Conceal(number int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.ports[number]
	if p == nil {
		return api.NotFound.Errorf("that port is not exposed")
	}
	p.cancel()
	delete(b.ports, number)
	return nil
}

// Visit returns the port that a token reaches. The context ends with the token, and leave ends the visit.
func (s *Service) Visit(ctx context.Context, token string) (_ context.Context, _ *Port, leave func(), err error) {
	s.mu.Lock()
	p := s.ports[sha256.Sum256([]byte(token))]
	s.mu.Unlock()
	if p == nil || p.ctx.Err() != nil {
		return nil, nil, nil, api.NotFound.Errorf("nothing is exposed here; the URL is wrong, or its sandbox has ended")
	}
	return p.visit(ctx)
}

// Visit is Service.Visit for a visitor whom the caller has checked. The port has no token.
func (b *Box) Visit(ctx context.Context, number int) (_ context.Context, _ *Port, leave func(), err error) {
	return (&Port{Number: number, box: b, ctx: b.ctx}).visit(ctx)
}

func (p *Port) visit(ctx context.Context) (_ context.Context, _ *Port, leave func(), err error) {
	b := p.box
	if b.visitors.Add(1) > maxVisitors {
		b.visitors.Add(-1)
		return nil, nil, nil, api.QuotaExceeded.Errorf("the sandbox has %d visitors, which is the most; try again shortly", maxVisitors)
	}
	release := b.Use()
	ctx, cancel := Until(ctx, p.ctx)
	return ctx, p, func() { cancel(); release(); b.visitors.Add(-1) }, nil
}

// Dial connects to the port.
func (p *Port) Dial(ctx context.Context) (net.Conn, error) { return p.box.sandbox.Dial(ctx, p.Number) }
