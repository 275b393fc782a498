package service

import (
	"context"
	"crypto/sha256"
	"net"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/portproxy"
)

// Port is a port of a sandbox that its token reaches.
type Port struct {
	Number int
	Token  string

	sandbox *Sandbox
	ctx     context.Context
	cancel  context.CancelFunc
}

// Expose gives a port a token, or returns the one that it has.
func (sb *Sandbox) Expose(number int) (*Port, error) {
	s := sb.service
	s.mu.Lock()
	defer s.mu.Unlock()
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if p := sb.ports[number]; p != nil {
		return p, nil
	}
	if len(sb.ports) == portproxy.MaxPorts {
		return nil, errdefs.Classf(ErrConflict, "the sandbox exposes %d ports, which is the most; close one first", portproxy.MaxPorts)
	}
	p := &Port{Number: number, Token: portproxy.NewToken(), sandbox: sb}
	p.ctx, p.cancel = context.WithCancel(sb.ctx)
	key := sha256.Sum256([]byte(p.Token))
	sb.ports[number], s.ports[key] = p, p
	context.AfterFunc(p.ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.ports, key)
	})
	return p, nil
}

// Unexpose ends a port's token and its connections.
func (sb *Sandbox) Unexpose(number int) error {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	p := sb.ports[number]
	if p == nil {
		return errdefs.Classf(ErrNotFound, "that port is not exposed")
	}
	p.cancel()
	delete(sb.ports, number)
	return nil
}

// Visit returns the port that a token reaches. The context ends with the token, and leave ends the visit.
func (s *Service) Visit(ctx context.Context, token string) (_ context.Context, _ *Port, leave func(), err error) {
	s.mu.Lock()
	p := s.ports[sha256.Sum256([]byte(token))]
	s.mu.Unlock()
	if p == nil || p.ctx.Err() != nil {
		return nil, nil, nil, errdefs.Classf(ErrNotFound, "nothing is exposed here; the URL is wrong, or its sandbox has ended")
	}
	return p.visit(ctx)
}

// Visit is Service.Visit for a visitor whom the caller has checked. The port has no token.
func (sb *Sandbox) Visit(ctx context.Context, number int) (_ context.Context, _ *Port, leave func(), err error) {
	return (&Port{Number: number, sandbox: sb, ctx: sb.ctx}).visit(ctx)
}

// visit counts visitors apart from the tenant's requests, or a shared URL could lock the owner out.
func (p *Port) visit(ctx context.Context) (_ context.Context, _ *Port, leave func(), err error) {
	sb := p.sandbox
	if sb.visitors.Add(1) > portproxy.MaxVisitors {
		sb.visitors.Add(-1)
		return nil, nil, nil, errdefs.Classf(ErrQuota, "the sandbox has %d visitors, which is the most; try again shortly", portproxy.MaxVisitors)
	}
	release := sb.Use()
	ctx, cancel := Until(ctx, p.ctx)
	return ctx, p, func() { cancel(); release(); sb.visitors.Add(-1) }, nil
}

// Tenant is the owner of the port's sandbox.
func (p *Port) Tenant() string { return p.sandbox.tenant.name }

// Dial connects to the port.
func (p *Port) Dial(ctx context.Context) (net.Conn, error) {
	return p.sandbox.sandbox.Dial(ctx, p.Number)
}
