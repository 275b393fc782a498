package service

import (
	"context"
	"sync"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/wire"
)

// maxWatches bounds a sandbox's watches.
const maxWatches = 16

// Watch returns once a folder is watched. next waits for changes. The caller must stop the watch, once next has returned.
func (b *Box) Watch(ctx context.Context, path string, recursive bool) (next func() ([]wire.Entry, error), stop func(), err error) {
	if b.watches.Add(1) > maxWatches {
		b.watches.Add(-1)
		return nil, nil, api.QuotaExceeded.Errorf("the sandbox has %d watches, which is the most; stop one first", maxWatches)
	}
	ctx, cancel := context.WithCancel(ctx)
	changes, err := b.inner().Watch(ctx, path, recursive)
	stop = sync.OnceFunc(func() {
		for cancel(); err == nil; {
			_, err = changes() // which hangs up when it fails
		}
		b.watches.Add(-1)
	})
	if err != nil {
		stop()
		return nil, nil, b.fileError(err)
	}
	return func() (batch []wire.Entry, _ error) {
		batch, err = changes()
		return batch, b.fileError(err)
	}, stop, nil
}
