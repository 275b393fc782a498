package service

import (
	"context"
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
	type answer struct {
		n      int
		sample *Sample
	}
	answers := make(chan answer, len(sandboxes))
	for n, described := range sandboxes {
		go func() {
			a := answer{n: n}
			if b, err := s.Sandbox(c, described.ID); err == nil {
				if samples, err := b.Samples(ctx); err == nil {
					a.sample = &samples[len(samples)-1]
				}
			}
			answers <- a
		}()
	}
	latest := make([]*Sample, len(sandboxes))
	for range sandboxes {
		select {
		case a := <-answers:
			latest[a.n] = a.sample
		case <-ctx.Done(): // a sample can outlast it, behind an earlier one that the guest has not answered
			return latest
		}
	}
	return latest
}
