package hosted

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
)

const (
	retries      = 3
	firstBackOff = 200 * time.Millisecond
	// longestWait is the most that a vendor may ask for before the caller is told instead.
	longestWait = 30 * time.Second
)

// ErrEnded means that the remote process has gone, or its sandbox.
var ErrEnded = errors.New("the remote process has ended")

// Failure is a request that a vendor refused or did not answer.
type Failure struct {
	Status  int    // 0 if there was no answer
	Message string // safe to print

	client  *Client
	purpose string
	header  http.Header
	unsent  bool
}

// Quote makes text from a vendor safe to print.
func (c *Client) Quote(text string) string {
	return inert.Line(strings.TrimSpace(strings.ReplaceAll(text, c.Key, "[the key]")), 400)
}

// Status returns that of the Failure in err, or 0.
func Status(err error) int {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure.Status
	}
	return 0
}

func (f *Failure) Error() string {
	c := f.client
	said := fmt.Sprintf("%s could not %s (%d: %s)", c.Vendor, f.purpose, f.Status, f.Message)
	switch {
	case f.Status == 0:
		return fmt.Sprintf("%s did not answer a request to %s (%s); check the network, %s and the vendor's status page, and try again",
			c.Vendor, f.purpose, f.Message, c.URLVariable)
	case f.overQuota():
		return said + ": the account is at its quota; close some sandboxes, wait, or raise the quota"
	case f.Status == http.StatusUnauthorized || f.Status == http.StatusForbidden:
		return said + ": the key was refused; check " + c.KeyVariable + " and what it may do"
	case f.Is(ErrEnded):
		return said + ": the remote sandbox has ended"
	case f.Status >= 500:
		return said + ": the service is failing; see the vendor's status page, and try again"
	case f.Status < 400:
		return said + "; Sable follows no redirect, so correct " + c.URLVariable
	}
	return said
}

// Is matches fault.ErrUnavailable, and ErrEnded for what does not exist. E2B's gateway says that with a 502.
func (f *Failure) Is(target error) bool {
	gone := f.Status == http.StatusNotFound || f.Status == http.StatusBadGateway && strings.Contains(f.Message, "was not found")
	return errors.Is(target, fault.ErrUnavailable) || gone && errors.Is(target, ErrEnded)
}

// overQuota knows that Daytona says so with a 400 or a 403.
func (f *Failure) overQuota() bool {
	message := strings.ToLower(f.Message)
	return f.Status == http.StatusTooManyRequests || f.Status == http.StatusPaymentRequired ||
		f.Status/100 == 4 && (strings.Contains(message, "limit exceeded") || strings.Contains(message, "quota") || strings.Contains(message, "credits"))
}

// advice is "true" or "false" if the vendor says whether to try again, which overrules the status.
func (f *Failure) advice() string { return strings.ToLower(f.header.Get("Should-Retry")) }

// AboutImage reports whether a request to create was refused for its template or snapshot.
func (f *Failure) AboutImage() bool {
	message := strings.ToLower(f.Message)
	return strings.Contains(message, "template") || strings.Contains(message, "snapshot")
}

// unsure reports whether the request may have been carried out all the same.
// E2B answers 409 and 422 about an earlier one with the same Idempotency-Key.
func (f *Failure) unsure() bool {
	if f.Status == 0 {
		return !f.unsent
	}
	doubtful := []int{http.StatusRequestTimeout, http.StatusConflict, http.StatusUnprocessableEntity}
	return f.advice() != "true" && (slices.Contains(doubtful, f.Status) || f.Status >= 500 && f.Status != http.StatusServiceUnavailable)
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
