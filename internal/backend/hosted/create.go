package hosted

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/retry"
)

const (
	// searches is how often a sandbox is looked for after a lost answer, each time after a wait twice as long.
	searches = 5
	// cleanupTimeout bounds the search for, and the removal of, a sandbox that is not wanted.
	cleanupTimeout = 30 * time.Second
)

// create never makes two sandboxes. It asks again only after a refusal. If the
// answer is lost, it looks for the sandbox by its name instead.
func (b *Backend) create(ctx context.Context, params *CreateParams) (machine Machine, err error) {
	var unsure error
	err = Retry(ctx, func() error {
		if status := Status(err); status != 0 && status != http.StatusTooManyRequests { // a gateway may refuse after the fact
			if machine, unsure = b.Vendor.Find(ctx, params); machine != nil || unsure != nil {
				return nil //nolint:nilerr // unsure takes it out of the loop
			}
		}
		machine, err = b.Vendor.Create(ctx, params)
		if failure, ok := errors.AsType[*Failure](err); ok && failure.mayHaveSucceeded() {
			unsure = err
			return nil
		}
		return err
	})
	if unsure != nil {
		return b.search(ctx, params, unsure)
	}
	f, refused := errors.AsType[*Failure](err)
	switch {
	case !refused || f.overQuota() || f.Status != http.StatusBadRequest && f.Status != http.StatusNotFound:
		return machine, err
	case f.Says(BadImage):
		return nil, errdefs.Invalidf("%s could not create a sandbox from %q (%d: %s); check {Image}, which names one of the account's own there",
			f.client.names.Vendor, params.Image, f.Status, f.Message)
	}
	// Daytona answers so when it has no machine free, or no such region.
	return nil, errdefs.Unavailablef("%s could not create a sandbox (%d: %s); check %s, the region and the vendor's status page",
		f.client.names.Vendor, f.Status, f.Message, f.client.names.URLVariable)
}

// search looks once more even after ctx has ended, so that what it finds can be deleted.
func (b *Backend) search(ctx context.Context, params *CreateParams, cause error) (Machine, error) {
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	pauses := retry.Policy{First: firstBackOff, Longest: longestWait}.Pauses()
	for attempt := range searches {
		ended := attempt > 0 && retry.Sleep(ctx, pauses.NextBackOff()) != nil
		machine, err := b.Vendor.Find(bounded, params)
		if machine != nil {
			return machine, nil
		} else if err != nil || ended {
			break
		}
	}
	return nil, errdefs.Unavailablef("%w. If it made the sandbox %s all the same, that ends by itself within %s", cause, params.Name, params.Lifetime)
}
