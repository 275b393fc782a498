package service

import (
	"context"
	"sync"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/config/quantity"
)

// ttl is the time that a sandbox may run until it ends or pauses. Its
// max_lifetime and idle_timeout bind a sandbox whether it runs or not.
type ttl struct {
	mu    sync.Mutex    // held through a pause or a resume, and taken before Sandbox.mu
	first time.Duration // its first length; 0 if the sandbox has no TTL
	timer *time.Timer   // nil unless the sandbox is to pause

	ends time.Time // written with both locks held, so either is enough to read it
}

// CheckTTL refuses a TTL that is longer than a max_lifetime.
func CheckTTL(length, most time.Duration) error {
	if most != 0 && length > most {
		return errdefs.Classf(config.ErrExceedsTemplate, "the timeout is %s, and the template's max_lifetime is %s; ask for less, or for another template", quantity.FormatTime(length), quantity.FormatTime(most))
	}
	return nil
}

// StartTTL gives a new sandbox a TTL. With pauses, the sandbox pauses whenever that runs out, and does not end.
func (sb *Sandbox) StartTTL(length time.Duration, pauses bool) {
	sb.ttl.mu.Lock()
	defer sb.ttl.mu.Unlock()
	sb.ttl.first = length
	if pauses {
		sb.ttl.timer = time.AfterFunc(length, sb.pauseIfDue)
		context.AfterFunc(sb.ctx, func() { sb.ttl.timer.Stop() })
	}
	sb.restartTTL(length)
}

// SetTTL makes the TTL run out that long from now.
func (sb *Sandbox) SetTTL(c Caller, length time.Duration) error {
	sb.ttl.mu.Lock()
	defer sb.ttl.mu.Unlock()
	if sb.Paused() {
		return errdefs.Classf(ErrConflict, "the sandbox is paused, so it has no timeout; connect to it first")
	}
	if maxEnd := sb.maxEnd(); !maxEnd.IsZero() && length > time.Until(maxEnd) {
		return errdefs.Classf(config.ErrExceedsTemplate, "the sandbox has %s left of its max_lifetime of %s; ask for less",
			quantity.FormatTime(time.Until(maxEnd).Truncate(time.Second)), quantity.FormatTime(sb.Limits.MaxLifetime))
	}
	sb.mu.Lock()
	sb.expirySetBy = c
	sb.mu.Unlock()
	sb.restartTTL(length)
	return nil
}

// Resume lets the code go on, with a TTL of at least that length or all that is left
// of max_lifetime, and reports whether it was paused. A length of 0 gives a paused
// sandbox its first TTL again, if it had one.
func (sb *Sandbox) Resume(ctx context.Context, length time.Duration) (changed bool, err error) {
	sb.ttl.mu.Lock()
	defer sb.ttl.mu.Unlock()
	if err := CheckTTL(length, sb.Limits.MaxLifetime); err != nil {
		return false, err
	}
	changed = sb.Paused()
	if err := sb.sandbox.Resume(ctx); err != nil {
		return false, err
	}
	if changed && length == 0 {
		length = sb.ttl.first
	}
	ends, _ := sb.TTL()
	if length != 0 && (changed || time.Until(ends) < length) {
		sb.restartTTL(length)
	}
	return changed, nil
}

// Pause freezes the code in place and stops the TTL, if there is one. It reports whether the sandbox was running.
func (sb *Sandbox) Pause(ctx context.Context) (changed bool, err error) {
	sb.ttl.mu.Lock()
	defer sb.ttl.mu.Unlock()
	return sb.pause(ctx)
}

func (sb *Sandbox) pause(ctx context.Context) (changed bool, err error) {
	defer sb.Use()()
	changed = !sb.Paused()
	if err := sb.sandbox.Pause(ctx); err != nil {
		return false, err
	}
	if changed && sb.ttl.first != 0 {
		sb.setEnds(time.Now(), sb.maxEnd())
	}
	return changed, nil
}

// Paused reports whether the code is frozen.
func (sb *Sandbox) Paused() bool { return sb.sandbox.Paused() }

// State is "paused" or "running".
func (sb *Sandbox) State() string {
	if sb.Paused() {
		return "paused"
	}
	return "running"
}

// TTL says when the TTL runs or ran out, and when the sandbox will end if no request comes.
func (sb *Sandbox) TTL() (ends, expires time.Time) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	ends, expires = sb.ttl.ends, sb.expires
	if ends.IsZero() || !expires.IsZero() && expires.Before(ends) { // Extend has moved it
		ends = expires
	}
	if idle := sb.used.Add(sb.Limits.IdleTimeout); sb.Limits.IdleTimeout != 0 && (expires.IsZero() || idle.Before(expires)) {
		expires = idle
	}
	return ends, expires
}

// maxEnd is the end of max_lifetime, or zero if there is none.
func (sb *Sandbox) maxEnd() time.Time {
	if sb.Limits.MaxLifetime == 0 {
		return time.Time{}
	}
	return sb.Created.Add(sb.Limits.MaxLifetime)
}

func (sb *Sandbox) restartTTL(length time.Duration) {
	ends, maxEnd := time.Now().Add(length), sb.maxEnd()
	if !maxEnd.IsZero() && ends.After(maxEnd) {
		ends = maxEnd
	}
	if sb.ttl.timer == nil {
		sb.setEnds(time.Time{}, ends)
		return
	}
	sb.setEnds(ends, maxEnd)
	sb.ttl.timer.Reset(length)
}

// pauseIfDue does nothing if the sandbox was paused, or got more time, since the timer was set.
func (sb *Sandbox) pauseIfDue() {
	sb.ttl.mu.Lock()
	defer sb.ttl.mu.Unlock()
	ends := sb.ttl.ends
	if sb.Paused() || time.Now().Before(ends) {
		return
	}
	if _, err := sb.pause(sb.ctx); err != nil { // it must not run on
		sb.setEnds(ends, ends)
	}
}

// setEnds sets when the TTL runs out and when the sandbox ends. A zero ttl means that they are the same.
func (sb *Sandbox) setEnds(ttl, sandbox time.Time) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.ttl.ends, sb.expires = ttl, sandbox
	sb.wakeSupervisor()
}
