package service

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/amount"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inner"
	"github.com/sable/sable/tools"
)

// Box is a tenant's sandbox. It is safe for concurrent use.
type Box struct {
	service  *Service
	tenant   *tenant
	template string
	pooled   bool
	limits   config.Limits
	labels   map[string]string
	sandbox  *sable.Sandbox
	tools    *Tools
	created  time.Time
	release  func()
	visitors atomic.Int32
	watches  atomic.Int32

	ctx      context.Context // ends, with an ending as its cause, when the sandbox is to end
	end      context.CancelCauseFunc
	changed  chan struct{} // a deadline may have moved
	gone     chan struct{} // closed once nothing is left and cleanUp is set
	cleanUp  error
	describe chan struct{} // held while definitions is used

	definitions []tools.Definition
	term        term
	meter       meter

	mu           sync.Mutex
	busy         int // requests in progress
	used         time.Time
	expires      time.Time // zero for never
	interpreters map[string]bool
	commands     []*Command
	starting     int // commands that will join them
	ports        map[int]*Port
}

// ending is why a sandbox ended.
type ending struct {
	reason string // for logs and metrics
	error
}

func (e *ending) Unwrap() error { return e.error }

const reasonDestroyed = "destroyed"

// begin makes the sandbox known and starts to supervise it. It is in use until release.
func (b *Box) begin() (release func()) {
	s := b.service
	b.ctx, b.end = context.WithCancelCause(context.Background())
	b.changed, b.describe, b.gone = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	b.tools, b.interpreters, b.ports = b.Tools(), map[string]bool{}, map[int]*Port{}
	if b.created = time.Now(); b.limits.Lifetime != 0 {
		b.expires = b.created.Add(b.limits.Lifetime)
	}
	release = b.Use()
	s.mu.Lock()
	s.boxes[b.ID()] = b
	s.mu.Unlock()
	s.log.Debug("sandbox made", "tenant", b.tenant.name, "sandbox", b.ID(), "template", b.template)
	go b.supervise()
	return release
}

// supervise is the one place where a sandbox ends.
func (b *Box) supervise() {
	for b.ctx.Err() == nil {
		select {
		case <-b.checkDeadlines():
		case <-b.changed:
		case <-b.ctx.Done():
		case <-b.sandbox.Done():
			b.end(&ending{"lost", b.sandbox.Err()})
		case <-b.service.closed.Done():
			b.end(&ending{"shutdown", fault.Lostf("the sandbox ended because the server shut down; make a new one")})
		}
	}
	var why *ending
	errors.As(context.Cause(b.ctx), &why)
	s, t := b.service, b.tenant
	if b.cleanUp = b.sandbox.Close(); b.cleanUp != nil {
		s.log.Error("sandbox was not cleaned up", "tenant", t.name, "sandbox", b.ID(), "error", b.cleanUp)
	}
	s.forget(b, why)
	if why.reason != reasonDestroyed {
		s.log.Info("sandbox ended", "tenant", t.name, "sandbox", b.ID(), "reason", why.reason, "detail", why.Error())
	}
	s.stats.ended.Add(1, t.name, why.reason)
	b.release()
	close(b.gone)
}

// checkDeadlines ends the sandbox if one has passed, and else returns when to look again.
func (b *Box) checkDeadlines() <-chan time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	next, idle := b.expires, false
	if limit := b.limits.IdleTimeout; limit != 0 && b.busy == 0 && (next.IsZero() || b.used.Add(limit).Before(next)) {
		next, idle = b.used.Add(limit), true
	}
	switch {
	case next.IsZero():
	case time.Now().Before(next):
		return time.After(time.Until(next))
	case idle:
		b.end(&ending{"idle", fault.Lostf("the sandbox ended after %s with no request; make a new one", amount.FormatTime(b.limits.IdleTimeout))})
	default:
		b.end(&ending{"lifetime", fault.Lostf("the sandbox reached the end of its lifetime; make a new one, and extend it in time")})
	}
	return nil
}

func (b *Box) poke() {
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

// Use keeps the sandbox from being idle until release.
func (b *Box) Use() (release func()) {
	add := func(n int) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.used = time.Now()
		if b.busy += n; b.busy == 0 {
			b.poke()
		}
	}
	add(1)
	return func() { add(-1) }
}

// ID is the sandbox's.
func (b *Box) ID() string { return b.sandbox.ID() }

// Context ends when the sandbox is to end.
func (b *Box) Context() context.Context { return b.ctx }

// Limits are those in force.
func (b *Box) Limits() config.Limits { return b.limits }

// AllowHosts returns the rules of the sandbox's network.
func (b *Box) AllowHosts() []string { return b.sandbox.Policy().Network.AllowHosts }

func (b *Box) inner() inner.Sandbox { return inner.Of(b.sandbox) }

// Err says why the sandbox has ended or is ending, and is nil while it lives. It matches sable.ErrLost.
func (b *Box) Err() error {
	if cause := context.Cause(b.ctx); cause != nil {
		return cause
	}
	return b.sandbox.Err()
}

// explain replaces the library's "it is closed" with the reason why it was.
func (b *Box) explain(err error) error {
	if cause := b.Err(); cause != nil && errors.Is(err, sable.ErrLost) {
		return cause
	}
	return err
}

// settle is explain for a call. To the library, one that the sandbox's end cut short was merely killed.
func (b *Box) settle(result *sable.Result, err error) (*sable.Result, error) {
	if cause := context.Cause(b.ctx); cause != nil && result != nil && result.Status == sable.StatusKilled && !result.SandboxLost {
		cut := *result
		cut.SandboxLost, cut.Hint = true, "The call was killed: "+cause.Error()+"."
		result = &cut
	}
	return result, b.explain(err)
}

// Destroy returns when nothing of the sandbox is left, and its quota is free.
func (b *Box) Destroy() error {
	b.doom()
	<-b.gone
	return b.cleanUp
}

// doom is Destroy without the wait. The sandbox counts against its tenant until it is gone.
func (b *Box) doom() {
	b.end(&ending{reasonDestroyed, fault.Lostf("the sandbox was destroyed; make a new one")})
}

// Describe does not count as a use.
func (b *Box) Describe() api.Sandbox {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := api.Sandbox{
		ID: b.ID(), Tenant: b.tenant.name, Template: b.template, CreatedAt: b.created.UTC(), UsedAt: b.used.UTC(),
		Limits: b.limits.Body(), Isolation: b.sandbox.Isolation(), Labels: map[string]string{},
	}
	if maps.Copy(d.Labels, b.labels); !b.expires.IsZero() {
		d.ExpiresAt = new(b.expires.UTC())
	}
	return d
}

// Extend makes the sandbox end that long from now, or for "" as late as it may.
func (b *Box) Extend(lifetime api.Quantity) error {
	asked, err := config.Limits{}.With(api.Limits{Lifetime: lifetime})
	if err != nil {
		return err
	}
	most := b.limits.Lifetime
	if b.limits.MaxLifetime != 0 {
		most = max(b.limits.MaxLifetime-time.Since(b.created), 1)
	}
	switch {
	case lifetime == "":
		asked.Lifetime = most
	case b.limits.MaxLifetime != 0 && asked.Lifetime > most:
		return api.ExceedsTemplate.Errorf("the sandbox has %s left of its max_lifetime of %s; ask for less, or leave lifetime out to get all of it",
			amount.FormatTime(most.Truncate(time.Second)), amount.FormatTime(b.limits.MaxLifetime))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.expires = (time.Time{}); asked.Lifetime != 0 {
		b.expires = time.Now().Add(asked.Lifetime)
	}
	b.poke()
	return b.Err()
}
