package service

import (
	"context"
	"sync"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
)

const (
	// A tenant is active for this long after a request.
	activeFor = 5 * time.Second
	// A turn lasts no longer than this, so that code which sleeps does not hold it.
	turnLength = 100 * time.Millisecond
	// turnTimeout bounds the wait for a turn.
	turnTimeout = 10 * time.Second
)

// turnFunc waits for a tenant's turn, and returns the func that ends it.
type turnFunc func(context.Context, *tenant) (done func(), err error)

// hasTurn is the turnFunc of work that is part of a call which has taken its turn already.
func hasTurn(context.Context, *tenant) (done func(), err error) { return func() {}, nil }

// takeTurn is the fair queue. It shares the server's own work among tenants, which no cgroup does:
// one that starts thirty things at once would get thirty shares. While another tenant is
// active, each therefore has only as many turns at once as there are processors.
// done ends the turn, and may be called again.
func (s *Service) takeTurn(ctx context.Context, t *tenant) (done func(), err error) {
	if !s.contended(t) {
		return func() {}, nil
	}
	select {
	case t.turns <- struct{}{}:
	case <-time.After(turnTimeout):
		return nil, errdefs.Classf(ErrOverloaded, "too many of your calls are waiting to start; send fewer at once")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	release := sync.OnceFunc(func() { <-t.turns })
	timer := time.AfterFunc(turnLength, release)
	return func() { timer.Stop(); release() }, nil
}

func (s *Service) contended(t *tenant) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	since := time.Now().Add(-activeFor)
	for _, other := range s.tenants {
		if other != t && other.lastSeen.After(since) {
			return true
		}
	}
	return false
}
