package service

import (
	"context"
	"sync"
	"time"

	"github.com/sable/sable/internal/api"
)

// usagePatience is how long a guest gets to say what it uses.
const usagePatience = time.Second

// Usage returns a fresh sample of each sandbox, or nil for one that has ended, is not
// the caller's, or does not answer in time. It keeps none of them from being idle.
func (s *Service) Usage(ctx context.Context, c Caller, sandboxes []api.Sandbox) []*Sample {
	ctx, cancel := context.WithTimeout(ctx, usagePatience)
	defer cancel()
	latest := make([]*Sample, len(sandboxes))
	var all sync.WaitGroup
	for i := range sandboxes {
		if b, err := s.Sandbox(c, sandboxes[i].ID); err == nil {
			all.Go(func() {
				if samples, err := b.Samples(ctx); err == nil {
					latest[i] = &samples[len(samples)-1]
				}
			})
		}
	}
	all.Wait()
	return latest
}

// Pace waits for the caller's turn at work that a skin does for it.
func (s *Service) Pace(ctx context.Context, c Caller) (done func(), err error) {
	return s.pace(ctx, s.tenant(c.Tenant))
}
