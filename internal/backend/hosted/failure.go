package hosted

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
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

// Status returns that of the Failure in err, or 0.
func Status(err error) int {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure.Status
	}
	return 0
}

func (f *Failure) Error() string {
	c := f.client
	said := fmt.Sprintf("%s could not %s (%d: %s)", c.names.Vendor, f.purpose, f.Status, f.Message)
	switch {
	case f.Status == 0:
		return fmt.Sprintf("%s did not answer a request to %s (%s); check the network, %s and the vendor's status page, and try again",
			c.names.Vendor, f.purpose, f.Message, c.names.URLVariable)
	case f.overQuota():
		return said + ": the account is at its quota; close some sandboxes, wait, or raise the quota"
	case f.Status == http.StatusUnauthorized || f.Status == http.StatusForbidden:
		return said + ": the key was refused; check " + c.names.KeyVariable + " and what it may do"
	case f.Is(ErrEnded):
		return said + ": the remote sandbox has ended"
	case f.Status >= 500:
		return said + ": the service is failing; see the vendor's status page, and try again"
	case f.Status < 400:
		return said + "; Sable follows no redirect, so correct " + c.names.URLVariable
	}
	return said
}

// Is matches errdefs.ErrUnavailable, and ErrEnded for what does not exist. E2B's gateway says that with a 502.
func (f *Failure) Is(target error) bool {
	gone := f.Status == http.StatusNotFound || f.Status == http.StatusBadGateway && f.Says(notFound)
	return errors.Is(target, errdefs.ErrUnavailable) || gone && errors.Is(target, ErrEnded)
}

// Cause is a reason for a refusal that the vendors give only in prose.
type Cause int

// The causes.
const (
	BadImage      Cause = iota // the template or snapshot cannot be used
	FailedToStart              // Daytona made the sandbox, and could not start it
	notFound
	quota
)

// vendorWords are the only place that depends on the vendors' wording.
var vendorWords = [][]string{
	BadImage:      {"template", "snapshot"},
	FailedToStart: {"failed to start"},
	notFound:      {"was not found"},
	quota:         {"limit exceeded", "quota", "credits"},
}

// Says reports whether the vendor's message gives that cause.
func (f *Failure) Says(cause Cause) bool {
	return slices.ContainsFunc(vendorWords[cause], func(words string) bool { return strings.Contains(strings.ToLower(f.Message), words) })
}

// overQuota also covers Daytona, which reports a quota with a 400 or a 403.
func (f *Failure) overQuota() bool {
	return f.Status == http.StatusTooManyRequests || f.Status == http.StatusPaymentRequired || f.Status/100 == 4 && f.Says(quota)
}

// shouldRetry is "true" or "false" if the vendor says whether to try again, which overrules the status.
func (f *Failure) shouldRetry() string { return strings.ToLower(f.header.Get("Should-Retry")) }

// mayHaveSucceeded reports whether the request may have been carried out all the same.
// E2B answers 409 and 422 about an earlier one with the same Idempotency-Key.
func (f *Failure) mayHaveSucceeded() bool {
	if f.Status == 0 {
		return !f.unsent
	}
	doubtful := []int{http.StatusRequestTimeout, http.StatusConflict, http.StatusUnprocessableEntity}
	return f.shouldRetry() != "true" && (slices.Contains(doubtful, f.Status) || f.Status >= 500 && f.Status != http.StatusServiceUnavailable)
}
