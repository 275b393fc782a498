package service

import (
	"context"
	"io"
	"sync"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/wire"
)

// maxWatches bounds a sandbox's watches.
const maxWatches = 16

// These are the file calls of inner.Sandbox, with the server's errors.

// TrackHome has the home folder's changes recorded too. It must come before any call.
func (b *Box) TrackHome(ctx context.Context) error { return b.explain(b.inner().TrackHome(ctx)) }

// Write is Upload for a file with extended attributes.
func (b *Box) Write(ctx context.Context, path string, r io.Reader, attributes map[string]string) error {
	return b.fileError(b.inner().Write(ctx, path, r, attributes))
}

// Stat describes a file, a folder or a link.
func (b *Box) Stat(ctx context.Context, path string) (wire.Entry, error) {
	e, err := b.inner().Stat(ctx, path)
	return e, b.fileError(err)
}

// Walk lists a folder to a depth.
func (b *Box) Walk(ctx context.Context, path string, depth int) ([]wire.Entry, error) {
	list, err := b.inner().Walk(ctx, path, depth)
	return list, b.fileError(err)
}

// MakeDir makes a folder and its parents. One that is there is a Conflict.
func (b *Box) MakeDir(ctx context.Context, path string) error {
	return b.fileError(b.inner().MakeDir(ctx, path))
}

// Move renames, and makes the missing parents.
func (b *Box) Move(ctx context.Context, from, to string) error {
	return b.fileError(b.inner().Move(ctx, from, to))
}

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
