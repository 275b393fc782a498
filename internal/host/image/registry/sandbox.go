package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/owner"
)

// ForSandbox acquires an image of the default store. If it must be pulled first,
// progress gets a line now and then.
func ForSandbox(ctx context.Context, ref string, progress io.Writer) (*image.Ref, error) {
	store, err := image.Default()
	if err != nil {
		return nil, err
	}
	var last time.Time
	held, err := acquire(ctx, store, ref, func(p image.Progress) {
		if time.Since(last) > 2*time.Second {
			last = time.Now()
			fmt.Fprintf(progress, "sable: pulling %s: %s of %s\n", ref, bytesize.Format(p.Bytes), bytesize.Format(p.TotalBytes))
		}
	})
	if pulled := !last.IsZero(); pulled && err == nil && held.Note != "" {
		fmt.Fprintf(progress, "sable: %s\n", held.Note)
	}
	return held, err
}

// acquire returns a ref to an image, and pulls it first if the store lacks it.
func acquire(ctx context.Context, store *image.Store, ref string, report func(image.Progress)) (*image.Ref, error) {
	if held, err := store.Acquire(ref); !errors.Is(err, image.ErrNotFound) || owner.IsBuilt(ref) {
		return held, err
	}
	if _, err := Pull(ctx, store, ref, report); err != nil {
		return nil, err
	}
	return store.Acquire(ref)
}
