package service

import (
	"context"
	"sync"
	"time"

	"github.com/sable/sable/internal/amount"
	"github.com/sable/sable/internal/api"
)

// term is a stretch of running, at whose end a sandbox ends or pauses. Its
// max_lifetime and idle_timeout bind a sandbox whether it runs or not.
type term struct {
	mu     sync.Mutex // held through a pause or a resume, and taken before Box.mu
	pauses bool
	timer  *time.Timer // set if it is to pause

	ends time.Time // Box.mu guards it
}

// CheckTerm refuses a term that is longer than a max_lifetime.
func CheckTerm(length, most time.Duration) error {
	if most != 0 && length > most {
		return api.ExceedsTemplate.Errorf("the timeout is %s, and the template's max_lifetime is %s; ask for less, or for another template", amount.FormatTime(length), amount.FormatTime(most))
	}
	return nil
}

// FirstTerm begins a new sandbox's term. If it pauses, it does so at the end of each term, rather than end.
func (b *Box) FirstTerm(length time.Duration, pauses bool) {
	b.term.mu.Lock()
	defer b.term.mu.Unlock()
	b.term.pauses = pauses
	b.beginTerm(length)
	context.AfterFunc(b.ctx, func() {
		b.term.mu.Lock()
		defer b.term.mu.Unlock()
		b.stopTerm()
	})
}

// SetTerm ends the term that long from now.
func (b *Box) SetTerm(length time.Duration) error {
	b.term.mu.Lock()
	defer b.term.mu.Unlock()
	if b.Paused() {
		return api.Conflict.Errorf("the sandbox is paused, so it has no timeout; connect to it first")
	}
	if latest := b.latest(); !latest.IsZero() && length > time.Until(latest) {
		return api.ExceedsTemplate.Errorf("the sandbox has %s left of its max_lifetime of %s; ask for less",
			amount.FormatTime(time.Until(latest).Truncate(time.Second)), amount.FormatTime(b.limits.MaxLifetime))
	}
	b.beginTerm(length)
	return nil
}

// Resume lets the code go on, with a term of at least that length or all that is left
// of max_lifetime, and reports whether it was paused.
func (b *Box) Resume(ctx context.Context, length time.Duration) (changed bool, err error) {
	b.term.mu.Lock()
	defer b.term.mu.Unlock()
	if err := CheckTerm(length, b.limits.MaxLifetime); err != nil {
		return false, err
	}
	if changed, err = b.inner().Resume(ctx); err != nil {
		return false, b.explain(err)
	}
	if ends, _ := b.Term(); changed || time.Until(ends) < length {
		b.beginTerm(length)
	}
	return changed, nil
}

// Pause freezes the code in place and ends the term. It reports whether the sandbox was running.
func (b *Box) Pause(ctx context.Context) (changed bool, err error) {
	b.term.mu.Lock()
	defer b.term.mu.Unlock()
	return b.pause(ctx)
}

func (b *Box) pause(ctx context.Context) (changed bool, err error) {
	defer b.Use()()
	if changed, err = b.inner().Pause(ctx); changed {
		b.stopTerm()
		b.setEnds(time.Now(), b.latest())
	}
	return changed, b.explain(err)
}

// Paused reports whether the code is frozen.
func (b *Box) Paused() bool { return b.inner().Paused() }

// Term says when the term ends or ended, and when the sandbox will if no request comes.
func (b *Box) Term() (ends, expires time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ends, expires = b.term.ends, b.expires
	if ends.IsZero() || !expires.IsZero() && expires.Before(ends) { // Extend has moved it
		ends = expires
	}
	if idle := b.used.Add(b.limits.IdleTimeout); b.limits.IdleTimeout != 0 && (expires.IsZero() || idle.Before(expires)) {
		expires = idle
	}
	return ends, expires
}

// latest is the end of max_lifetime, or zero if there is none.
func (b *Box) latest() time.Time {
	if b.limits.MaxLifetime == 0 {
		return time.Time{}
	}
	return b.created.Add(b.limits.MaxLifetime)
}

func (b *Box) beginTerm(length time.Duration) {
	b.stopTerm()
	ends, latest := time.Now().Add(length), b.latest()
	if !latest.IsZero() && ends.After(latest) {
		ends = latest
	}
	if !b.term.pauses {
		b.setEnds(time.Time{}, ends)
		return
	}
	b.setEnds(ends, latest)
	var timer *time.Timer
	timer = time.AfterFunc(length, func() {
		b.term.mu.Lock()
		defer b.term.mu.Unlock()
		if b.term.timer != timer {
			return
		}
		if _, err := b.pause(b.ctx); err != nil { // it must not run on
			b.setEnds(ends, ends)
		}
	})
	b.term.timer = timer
}

func (b *Box) stopTerm() {
	if b.term.timer != nil {
		b.term.timer.Stop()
		b.term.timer = nil
	}
}

// setEnds takes a zero term for one that ends with the sandbox.
func (b *Box) setEnds(term, sandbox time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.term.ends, b.expires = term, sandbox
	b.poke()
}
