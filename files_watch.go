package sable

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
)

// WatchEvent is one change in a watched folder.
type WatchEvent struct {
	// Path is relative to the watched folder.
	Path string
	// Change is "created", "modified", "deleted", "renamed" or "touched". A rename
	// gives "renamed" for the old name and "created" for the new one. "touched" is
	// a change of permissions, times or attributes.
	Change string
	// Info is nil if the entry is gone.
	Info *FileInfo
}

// Watcher reports the changes in a folder. But for Sync, it is for one goroutine at a time.
type Watcher struct {
	ctx context.Context
	op  *guestclient.Operation
	err error

	syncing chan chan struct{} // holds what to close when the guest answers the one mark that is on its way
	ended   chan struct{}      // closed once err is set
}

// Watch returns once the folder is watched, along with its subfolders if recursive
// is set. The watch lasts until ctx or the sandbox ends. The caller must Close it.
func (s *Sandbox) Watch(ctx context.Context, path string, recursive bool) (*Watcher, error) {
	depth := 1
	if recursive {
		depth = math.MaxInt32
	}
	op, err := s.inspect(ctx, protocol.OpWatch, path, depth)
	if err != nil {
		return nil, err
	}
	if err := op.Fail(op.Expect(protocol.KindStarted, nil)); err != nil {
		op.Close()
		return nil, err
	}
	op.ClearTimeout()
	return &Watcher{ctx: ctx, op: op, syncing: make(chan chan struct{}, 1), ended: make(chan struct{})}, nil
}

// Next waits for changes and returns them in order. An error ends the watch:
// it comes when changes were lost, as well as when the context or the sandbox ends.
func (w *Watcher) Next() ([]WatchEvent, error) {
	if w.err != nil {
		return nil, w.err
	}
	batch, err := w.receive()
	if err = cmp.Or(w.op.Fail(err), w.ctx.Err()); err != nil {
		w.end(err)
		return nil, err
	}
	events := make([]WatchEvent, len(batch))
	for i, e := range batch {
		events[i] = WatchEvent{Path: string(e.Path), Change: string(e.Change)}
		if e.Detail != nil {
			events[i].Info = new(fileInfoOf(e))
		}
	}
	return events, nil
}

// receive returns the next batch, and on its way there ends each Sync that the guest answers.
func (w *Watcher) receive() (batch []protocol.Entry, err error) {
	kind, payload, err := w.op.Recv()
	for ; err == nil && kind == protocol.KindMark && len(w.syncing) > 0; kind, payload, err = w.op.Recv() {
		close(<-w.syncing)
	}
	if err != nil {
		return nil, err
	} else if kind != protocol.KindEntries {
		return nil, protocol.Unexpected(kind)
	}
	if err = protocol.Decode(payload, &batch); err == nil && len(batch) == 0 {
		err = fmt.Errorf("%w: a batch of no entries", protocol.ErrProtocol)
	}
	return batch, err
}

// Sync waits until another goroutine has got from Next every change that was made in the
// sandbox before now, and has called Next again; or until the watch ends. The error is that of ctx.
func (w *Watcher) Sync(ctx context.Context) error {
	answered := make(chan struct{})
	select {
	case w.syncing <- answered:
		_ = w.op.Send(protocol.KindMark, nil) // Next meets the same failure
	case <-w.ended:
	case <-ctx.Done():
	}
	select {
	case <-answered:
	case <-w.ended:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// Close ends the watch. To interrupt a Next that is waiting, cancel Watch's context.
func (w *Watcher) Close() {
	if w.err == nil {
		w.end(context.Canceled)
	}
}

func (w *Watcher) end(err error) {
	w.err = err
	w.op.Close()
	close(w.ended)
}
