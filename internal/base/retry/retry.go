// Package retry repeats what has failed, with cenkalti/backoff.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// Policy says how long to pause between tries, and when to give up.
type Policy struct {
	// The pause doubles from First up to Longest. With no Longest it stays at First.
	First, Longest time.Duration
	Jitter         float64       // the fraction by which a pause may be shorter or longer
	Tries          uint          // 0 for no limit
	For            time.Duration // 0 for no limit
}

// Pauses returns the pauses, for a loop that does more than repeat one call.
func (p Policy) Pauses() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: p.First, MaxInterval: max(p.First, p.Longest), Multiplier: 2, RandomizationFactor: p.Jitter}
}

// Do calls try until it succeeds or returns an error from Stop, or until the policy
// gives up or ctx ends. In every case it returns the last error of try.
func (p Policy) Do(ctx context.Context, try func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, try() },
		backoff.WithBackOff(p.Pauses()), backoff.WithMaxTries(p.Tries), backoff.WithMaxElapsedTime(p.For))
	if err != nil {
		return backoff.AsRetryError(err).LastErr
	}
	return nil
}

// While is Do, and stops at an error that is not transient.
func (p Policy) While(ctx context.Context, transient func(error) bool, try func() error) error {
	return p.Do(ctx, func() error {
		err := try()
		if err != nil && !transient(err) {
			return Stop(err)
		}
		return err
	})
}

// Stop marks an error of a try as the last. Stop(nil) is nil.
func Stop(err error) error { return backoff.Permanent(err) }

// After marks an error of a try with the pause that is to follow. Later pauses start again from First.
func After(pause time.Duration, err error) error { return backoff.RetryAfter(pause, err) }

// Sleep waits, unless ctx ends first.
func Sleep(ctx context.Context, wait time.Duration) error {
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
