package service

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/config/quantity"
	"github.com/sable/sable/tools"
)

// Sandbox is a tenant's sandbox. It is safe for concurrent use.
type Sandbox struct {
	// These never change.
	Template string
	Limits   config.Limits
	Labels   map[string]string
	Created  time.Time
	Tools    *Tools // for the requests that have no session of their own

	// FrontEnd is for the front end that made the sandbox, to store the state that only its protocol has.
	FrontEnd atomic.Value

	service  *Service
	tenant   *tenant
	origin   origin // zero unless it comes from a built template
	pooled   bool
	sandbox  *sable.Sandbox
	release  func() // gives back its quota
	visitors atomic.Int32
	watches  atomic.Int32
	client   atomic.Pointer[Client] // set if it is a session's

	ctx      context.Context // ends, with an endCause, when the sandbox is to end
	end      context.CancelCauseFunc
	changed  chan struct{} // a deadline may have moved
	gone     chan struct{} // closed once nothing is left and closeErr is set
	closeErr error
	describe chan struct{} // held while definitions is used

	definitions []tools.Definition
	outdated    atomic.Bool // the rules that definitions tells of have changed
	ttl         ttl
	meter       meter

	mu           sync.Mutex
	busy         int // requests in progress
	used         time.Time
	expires      time.Time // zero for never
	expirySetBy  Caller    // who made the sandbox, or last set when it expires
	interpreters map[string]bool
	commands     []*Command
	starting     int // commands that will join them
	ports        map[int]*Port
}

// begin registers the sandbox and starts to supervise it. It starts with one use.
func (sb *Sandbox) begin() {
	s := sb.service
	sb.ctx, sb.end = context.WithCancelCause(context.Background())
	sb.changed, sb.describe, sb.gone = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	sb.Tools, sb.interpreters, sb.ports = sb.NewTools(), map[string]bool{}, map[int]*Port{}
	sb.Created = time.Now()
	if sb.Limits.Lifetime != 0 {
		sb.expires = sb.Created.Add(sb.Limits.Lifetime)
	}
	sb.addUses(1)
	s.mu.Lock()
	s.sandboxes[sb.ID()] = sb
	s.mu.Unlock()
	s.log.Debug("sandbox made", "tenant", sb.tenant.name, "sandbox", sb.ID(), "template", sb.Template)
	go sb.supervise()
}

// supervise is the one place where a sandbox ends.
func (sb *Sandbox) supervise() {
	for sb.ctx.Err() == nil {
		select {
		case <-sb.checkDeadlines():
		case <-sb.changed:
		case <-sb.ctx.Done():
		case <-sb.sandbox.Done():
			sb.end(&endCause{sable.Closure{Reason: sable.ReasonLost}, sb.sandbox.Err()})
		case <-sb.service.closed.Done():
			sb.end(endedBy(Caller{}, reasonShutdown, "the sandbox was closed by the server's shutdown"))
		}
	}
	var why *endCause
	errors.As(context.Cause(sb.ctx), &why)
	s, t := sb.service, sb.tenant
	sb.closeErr = sb.sandbox.CloseFor(why.Closure)
	if sb.closeErr != nil {
		s.log.Error("sandbox was not cleaned up", "tenant", t.name, "sandbox", sb.ID(), "error", sb.closeErr)
	}
	s.forget(sb, why)
	if !why.expected() {
		s.log.Info("sandbox ended", "tenant", t.name, "sandbox", sb.ID(), "reason", why.Reason, "detail", why.Error())
	}
	s.Metrics.Ended.WithLabelValues(t.name, why.Reason).Inc()
	sb.release()
	close(sb.gone)
}

// checkDeadlines ends the sandbox if one has passed, and else returns when to look again.
func (sb *Sandbox) checkDeadlines() <-chan time.Time {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	next, idle := sb.expires, false
	if limit := sb.Limits.IdleTimeout; limit != 0 && sb.busy == 0 && (next.IsZero() || sb.used.Add(limit).Before(next)) {
		next, idle = sb.used.Add(limit), true
	}
	switch {
	case next.IsZero():
	case time.Now().Before(next):
		return time.After(time.Until(next))
	case idle:
		sb.end(endedBy(sb.expirySetBy, reasonIdle, "the sandbox was closed after "+quantity.FormatTime(sb.Limits.IdleTimeout)+" with no request"))
	default:
		sb.end(endedBy(sb.expirySetBy, reasonLifetime, "the sandbox reached the end of its lifetime"))
	}
	return nil
}

func (sb *Sandbox) wakeSupervisor() {
	select {
	case sb.changed <- struct{}{}:
	default:
	}
}

// Use keeps the sandbox from being idle until release.
func (sb *Sandbox) Use() (release func()) {
	sb.addUses(1)
	return func() { sb.addUses(-1) }
}

func (sb *Sandbox) addUses(n int) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.used = time.Now()
	sb.busy += n
	if sb.busy == 0 {
		sb.wakeSupervisor()
	}
}

// ID is the sandbox's.
func (sb *Sandbox) ID() string { return sb.sandbox.ID() }

// Context ends when the sandbox is to end.
func (sb *Sandbox) Context() context.Context { return sb.ctx }

// Tenant is the sandbox's owner.
func (sb *Sandbox) Tenant() string { return sb.tenant.name }

// Isolation is the sandbox's.
func (sb *Sandbox) Isolation() sable.Isolation { return sb.sandbox.Isolation() }

// WritableRoot reports whether the sandbox has one.
func (sb *Sandbox) WritableRoot() bool { return sb.sandbox.Policy().WritableRoot }

// User runs the calls that name nobody.
func (sb *Sandbox) User() string { return sb.sandbox.User() }

// Origin returns the built template that the sandbox comes from and its build, or nil.
func (sb *Sandbox) Origin() (*Built, *Build) { return sb.origin.built, sb.origin.build }

// Home returns a user's home folder.
func (sb *Sandbox) Home(ctx context.Context, user string) (string, error) {
	return sb.sandbox.Home(ctx, user)
}

// WorkDir is where calls start.
func (sb *Sandbox) WorkDir() string { return sb.sandbox.WorkDir() }

// Err says why the sandbox has ended or is ending, and is nil while it lives. It matches sable.ErrLost.
func (sb *Sandbox) Err() error {
	if cause := context.Cause(sb.ctx); cause != nil {
		return cause
	}
	return sb.sandbox.Err()
}

// Times returns when the sandbox was last used, and the end of its lifetime, which is zero if it has none.
func (sb *Sandbox) Times() (used, expires time.Time) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return sb.used, sb.expires
}

// Extend makes the sandbox end that long from now, or for 0 as late as it may.
func (sb *Sandbox) Extend(c Caller, lifetime time.Duration) error {
	most := sb.Limits.Lifetime
	if sb.Limits.MaxLifetime != 0 {
		most = max(sb.Limits.MaxLifetime-time.Since(sb.Created), 1)
		if lifetime > most {
			return errdefs.Classf(config.ErrExceedsTemplate, "the sandbox has %s left of its max_lifetime of %s; ask for less, or leave lifetime out to get all of it",
				quantity.FormatTime(most.Truncate(time.Second)), quantity.FormatTime(sb.Limits.MaxLifetime))
		}
	}
	lifetime = cmp.Or(lifetime, most)
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.expirySetBy, sb.expires = c, time.Time{}
	if lifetime != 0 {
		sb.expires = time.Now().Add(lifetime)
	}
	sb.wakeSupervisor()
	return sb.Err()
}
