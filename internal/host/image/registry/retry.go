package registry

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sable/sable/internal/base/retry"
)

const (
	// A step is given up after this many tries in a row, or this long. The pauses add up to about half a minute.
	mostTries = 8
	retryTime = 3 * time.Minute
)

// firstPause doubles with each try. Tests shorten it.
var firstPause = 250 * time.Millisecond

// withRetries repeats a step for as long as its failure may be transient.
func withRetries[T any](ctx context.Context, step func() (T, error)) (result T, err error) {
	err = retry.Policy{First: firstPause, Longest: time.Minute, Jitter: 0.25, Tries: mostTries, For: retryTime}.While(ctx, isTransient, func() error {
		result, err = step()
		return err
	})
	if err != nil {
		return result, cmp.Or(ctx.Err(), err)
	}
	return result, nil
}

// brokenError is the failure of a connection to a registry that has been reached.
type brokenError struct{ error }

func (b brokenError) Unwrap() error { return b.error }

// isTransient is false for a registry that was never reached, so that a wrong name fails at once.
func isTransient(err error) bool {
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		status := answer.StatusCode
		return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
	}
	if _, ok := errors.AsType[brokenError](err); ok {
		return true
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return lookup.IsTimeout
	}
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) // in the TLS handshake
}
