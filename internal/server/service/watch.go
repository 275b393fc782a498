package service

import (
	"context"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
)

// maxWatches bounds a sandbox's watches.
const maxWatches = 16

// Watch is a sable.Watcher that counts among its sandbox's watches until it is closed.
type Watch struct {
	*sable.Watcher
	release func()
}

// Watch returns once a folder is watched. The caller must Close the watch, once Next has returned.
func (sb *Sandbox) Watch(ctx context.Context, path string, recursive bool) (*Watch, error) {
	release := sync.OnceFunc(func() { sb.watches.Add(-1) })
	if sb.watches.Add(1) > maxWatches {
		release()
		return nil, errdefs.Classf(ErrQuota, "the sandbox has %d watches, which is the most; stop one first", maxWatches)
	}
	watcher, err := sb.sandbox.Watch(ctx, path, recursive)
	if err != nil {
		release()
		return nil, fileError(err)
	}
	return &Watch{watcher, release}, nil
}

// Next waits for changes.
func (w *Watch) Next() ([]sable.WatchEvent, error) {
	events, err := w.Watcher.Next()
	return events, fileError(err)
}

// Close ends the watch.
func (w *Watch) Close() {
	w.Watcher.Close()
	w.release()
}
