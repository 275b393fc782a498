package hosted

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	retries      = 3
	firstBackOff = 200 * time.Millisecond
	// longestWait is the most that a vendor may ask for before the caller is told instead.
	longestWait = 30 * time.Second
)

// Retry calls try again for as long as its Failure allows.
func Retry(ctx context.Context, try func() error) error {
	for attempt := 0; ; attempt++ {
		err := try()
		failure, failed := errors.AsType[*Failure](err)
		if !failed {
			return err
		}
		wait, again := failure.delay(attempt)
		if !again || Sleep(ctx, wait) != nil {
			return err
		}
	}
}

// delay says whether to try again, and when. A bare 429 is a quota, which waiting does not mend.
func (f *Failure) delay(attempt int) (wait time.Duration, again bool) {
	passing := []int{0, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}
	invited := f.advice() == "true"
	if attempt >= retries || !invited && !slices.Contains(passing, f.Status) || f.Is(ErrEnded) || f.advice() == "false" {
		return 0, false
	}
	for name, values := range f.header {
		// Daytona ends the name with that of the rate limit.
		if seconds, err := strconv.ParseUint(values[0], 10, 32); strings.HasPrefix(name, "Retry-After") && err == nil {
			wait, again = max(wait, time.Duration(seconds)*time.Second), true
		}
	}
	if again {
		return wait, wait <= longestWait
	}
	wait = firstBackOff << attempt
	return wait/2 + rand.N(wait/2), invited || f.Status != http.StatusTooManyRequests
}

// Sleep waits, unless ctx ends first.
func Sleep(ctx context.Context, wait time.Duration) error {
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
