package packages

import (
	"context"
	"sync"
)

// Places bounds the installers that run at once, since no quota counts their
// memory. No tenant gets all of them: a build can hang for as long as it is allowed.
type Places struct {
	all     chan struct{}
	tenants sync.Map // of name to its share
}

// NewPlaces returns count of them, and at least two.
func NewPlaces(count int) *Places { return &Places{all: make(chan struct{}, max(2, count))} }

// Share waits for room in the tenant's share. It comes before Store.Install, so
// that a tenant who waits for its own installers holds no layer's lock meanwhile.
func (p *Places) Share(ctx context.Context, tenant string, waiting func()) (leave func(), err error) {
	share, _ := p.tenants.LoadOrStore(tenant, make(chan struct{}, cap(p.all)-1))
	return enter(ctx, share.(chan struct{}), waiting)
}

// Take waits for a place.
func (p *Places) Take(ctx context.Context, waiting func()) (leave func(), err error) {
	return enter(ctx, p.all, waiting)
}

func enter(ctx context.Context, places chan struct{}, waiting func()) (leave func(), err error) {
	select {
	case places <- struct{}{}:
	default:
		waiting()
		select {
		case places <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return func() { <-places }, nil
}
