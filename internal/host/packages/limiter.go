package packages

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Limiter bounds the installers that run at once, since no quota counts their memory.
// No tenant gets all of its slots: a build can hang for as long as it is allowed.
type Limiter struct {
	slots   int64
	all     *semaphore.Weighted
	tenants sync.Map // of name to *semaphore.Weighted
}

// NewLimiter returns one with count slots, and at least two.
func NewLimiter(count int) *Limiter {
	slots := int64(max(2, count))
	return &Limiter{slots: slots, all: semaphore.NewWeighted(slots)}
}

// WaitForTenant waits for room in the tenant's share. It comes before Store.Install, so
// that a tenant who waits for its own installers holds no lock in the store meanwhile.
func (l *Limiter) WaitForTenant(ctx context.Context, tenant string, waiting func()) (release func(), err error) {
	share, _ := l.tenants.LoadOrStore(tenant, semaphore.NewWeighted(l.slots-1))
	return takeSlot(ctx, share.(*semaphore.Weighted), waiting)
}

// Wait waits for a slot, and calls waiting if none is free at once.
func (l *Limiter) Wait(ctx context.Context, waiting func()) (release func(), err error) {
	return takeSlot(ctx, l.all, waiting)
}

func takeSlot(ctx context.Context, slots *semaphore.Weighted, waiting func()) (release func(), err error) {
	if !slots.TryAcquire(1) {
		waiting()
		if err := slots.Acquire(ctx, 1); err != nil {
			return nil, err
		}
	}
	return func() { slots.Release(1) }, nil
}
