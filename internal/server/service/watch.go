package service

import (
	"context"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
)

// maxWatches bounds a sandbox's watches.
const maxWatches = 16

// Watch returns once a folder is watched. next waits for changes. The caller must stop the watch, once next has returned.
func (sb *Sandbox) Watch(ctx context.Context, path string, recursive bool) (next func() ([]sable.WatchEvent, error), stop func(), err error) {
	if sb.watches.Add(1) > maxWatches {
		sb.watches.Add(-1)
		return nil, nil, errdefs.Classf(ErrQuota, "the sandbox has %d watches, which is the most; stop one first", maxWatches)
	}
	watcher, err := sb.sandbox.Watch(ctx, path, recursive)
	if err != nil {
		sb.watches.Add(-1)
		return nil, nil, fileError(err)
	}
	next = func() ([]sable.WatchEvent, error) {
		events, err := watcher.Next()
		return events, fileError(err)
	}
	return next, sync.OnceFunc(func() {
		watcher.Close()
		sb.watches.Add(-1)
	}), nil
}
