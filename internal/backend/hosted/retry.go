package hosted

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/retry"
)

const (
	firstBackOff = 200 * time.Millisecond
	// longestWait is the most that a vendor may ask for before the caller is told instead.
	longestWait = 30 * time.Second
)

// Retry calls try up to four times, for as long as its Failure allows.
func Retry(ctx context.Context, try func() error) error {
	return retry.Policy{First: firstBackOff, Longest: longestWait, Jitter: 0.25, Tries: 4}.Do(ctx, func() error {
		err := try()
		if failure, ok := errors.AsType[*Failure](err); ok {
			return failure.advise(err)
		}
		return retry.Stop(err)
	})
}

// advise marks err, which holds f, with whether to try again and when. A bare 429 is a quota, which waiting does not mend.
func (f *Failure) advise(err error) error {
	transient := []int{0, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}
	invited := f.shouldRetry() == "true"
	if !invited && !slices.Contains(transient, f.Status) || f.Is(ErrEnded) || f.shouldRetry() == "false" {
		return retry.Stop(err)
	}
	wait, asked := time.Duration(0), false
	for name, values := range f.header {
		// Daytona ends the name with that of the rate limit.
		if seconds, err := strconv.ParseUint(values[0], 10, 32); strings.HasPrefix(name, "Retry-After") && err == nil {
			wait, asked = max(wait, time.Duration(seconds)*time.Second), true
		}
	}
	switch {
	case asked && wait <= longestWait:
		return retry.After(wait, err)
	case asked || f.Status == http.StatusTooManyRequests && !invited:
		return retry.Stop(err)
	}
	return err
}
