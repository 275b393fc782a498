package registry

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/docker/go-units"

	"github.com/sable/sable/internal/image"
)

// ForSandbox leases an image of the default store. If it must be pulled first,
// progress gets a line now and then.
func ForSandbox(ctx context.Context, ref string, progress io.Writer) (*image.Lease, error) {
	store, err := image.Default()
	if err != nil {
		return nil, err
	}
	var last time.Time
	return Acquire(ctx, store, ref, func(p image.Progress) {
		if time.Since(last) > 2*time.Second {
			last = time.Now()
			fmt.Fprintf(progress, "sable: pulling %s: %s of %s\n", ref, units.BytesSize(float64(p.Bytes)), units.BytesSize(float64(p.TotalBytes)))
		}
	})
}
