// Package pauseclock has timers that stand still while a sandbox is paused.
package pauseclock

import (
	"sync"
	"time"
)

// Clock is safe for concurrent use. The zero value runs.
type Clock struct {
	mu     sync.Mutex
	paused bool
	timers map[*timer]struct{}
}

type timer struct {
	*time.Timer
	due  time.Time
	left time.Duration // while the clock is paused
}

// AfterFunc calls f once the clock has run for d, unless stop comes first. The caller must call stop.
func (c *Clock) AfterFunc(d time.Duration, f func()) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &timer{Timer: time.AfterFunc(time.Hour, f), due: time.Now().Add(d), left: d}
	t.Stop()
	if !c.paused {
		t.Reset(d)
	}
	if c.timers == nil {
		c.timers = map[*timer]struct{}{}
	}
	c.timers[t] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		t.Stop()
		delete(c.timers, t)
	}
}

// After is AfterFunc with a channel that it closes.
func (c *Clock) After(d time.Duration) (over <-chan struct{}, stop func()) {
	done := make(chan struct{})
	return done, c.AfterFunc(d, func() { close(done) })
}

// SetPaused stops the clock, or lets it go on.
func (c *Clock) SetPaused(paused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.paused == paused {
		return
	}
	c.paused = paused
	for t := range c.timers {
		switch {
		case !paused:
			t.due = time.Now().Add(t.left)
			t.Reset(t.left)
		case t.Stop():
			t.left = time.Until(t.due)
		default: // it has fired
			delete(c.timers, t)
		}
	}
}
