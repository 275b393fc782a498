package hosted

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sable/sable/internal/fault"
)

const (
	// searches is how often a sandbox is looked for after a lost answer, each time after a wait twice as long.
	searches = 5
	// tidyPatience bounds the search for, and the removal of, a sandbox that is not wanted.
	tidyPatience = 30 * time.Second
)

// create never makes two sandboxes. It asks again only after a refusal. If the
// answer is lost, it looks for the sandbox by its name instead.
func (b *Backend) create(ctx context.Context, order *Order) (machine Machine, err error) {
	var unsure error
	err = Retry(ctx, func() error {
		if status := Status(err); status != 0 && status != http.StatusTooManyRequests { // a gateway may refuse after the fact
			if machine, unsure = b.Vendor.Find(ctx, order); machine != nil || unsure != nil {
				return nil //nolint:nilerr // unsure takes it out of the loop
			}
		}
		machine, err = b.Vendor.Create(ctx, order)
		if failure, ok := errors.AsType[*Failure](err); ok && failure.unsure() {
			unsure = err
			return nil
		}
		return err
	})
	if unsure != nil {
		return b.search(ctx, order, unsure)
	}
	f, refused := errors.AsType[*Failure](err)
	switch {
	case !refused || f.overQuota() || f.Status != http.StatusBadRequest && f.Status != http.StatusNotFound:
		return machine, err
	case f.AboutImage():
		return nil, fault.Invalidf("%s could not create a sandbox from %q (%d: %s); check --image, which names one of the account's own there",
			f.client.names.Vendor, order.Image, f.Status, f.Message)
	}
	// Daytona answers so when it has no machine free, or no such region.
	return nil, fault.Unavailablef("%s could not create a sandbox (%d: %s); check %s, the region and the vendor's status page",
		f.client.names.Vendor, f.Status, f.Message, f.client.names.URLVariable)
}

// search looks once more even after ctx has ended, so that what it finds can be deleted.
func (b *Backend) search(ctx context.Context, order *Order, cause error) (Machine, error) {
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyPatience)
	defer cancel()
	for attempt := range searches {
		ended := attempt > 0 && Sleep(ctx, firstBackOff/2<<attempt) != nil
		machine, err := b.Vendor.Find(bounded, order)
		if machine != nil {
			return machine, nil
		} else if err != nil || ended {
			break
		}
	}
	return nil, fault.Unavailablef("%w. If it made the sandbox %s all the same, that ends by itself within %s", cause, order.Name, order.Lifetime)
}
