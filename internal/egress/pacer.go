package egress

import (
	"context"
	"sync"
	"time"
)

// Decisions past a burst are slowed, never dropped, which bounds how fast the
// code can fill the audit log.
const (
	decisionBurst    = 4096
	decisionInterval = 5 * time.Millisecond
)

// pacer is a token bucket that starts full.
type pacer struct {
	mu   sync.Mutex
	full time.Time // when the bucket will be full again
}

// reserve takes a token and returns how long to wait for it.
func (p *pacer) reserve(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.full.Before(now) {
		p.full = now
	}
	p.full = p.full.Add(decisionInterval)
	return p.full.Sub(now) - decisionBurst*decisionInterval
}

func (p *pacer) wait(ctx context.Context) {
	if delay := p.reserve(time.Now()); delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
}
