package service

import (
	"context"
	"time"
)

// usageTimeout is how long a guest gets to say what it uses.
const usageTimeout = time.Second

// SampleAll returns a fresh sample of each sandbox, or nil for one that has ended
// or does not answer in time. It keeps none of them from being idle.
func SampleAll(ctx context.Context, sandboxes []*Sandbox) []*Sample {
	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	type answer struct {
		n      int
		sample *Sample
	}
	answers := make(chan answer, len(sandboxes))
	for n, sb := range sandboxes {
		go func() {
			a := answer{n: n}
			if samples, err := sb.Samples(ctx); err == nil {
				a.sample = &samples[len(samples)-1]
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
