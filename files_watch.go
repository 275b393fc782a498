package sable

import (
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

// Watcher reports the changes in a folder. It is for one goroutine at a time.
type Watcher struct {
	ctx context.Context
	op  *guestclient.Operation
	err error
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
	return &Watcher{ctx: ctx, op: op}, nil
}

// Next waits for changes and returns them in order. An error ends the watch:
// it comes when changes were lost, as well as when the context or the sandbox ends.
func (w *Watcher) Next() ([]WatchEvent, error) {
	if w.err != nil {
		return nil, w.err
	}
	var batch []protocol.Entry
	err := w.op.Expect(protocol.KindEntries, &batch)
	if err == nil && len(batch) == 0 {
		err = fmt.Errorf("%w: a batch of no entries", protocol.ErrProtocol)
	}
	w.err = w.op.Fail(err)
	if w.err == nil {
		w.err = w.ctx.Err()
	}
	if w.err != nil {
		w.op.Close()
		return nil, w.err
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

// Close ends the watch. To interrupt a Next that is waiting, cancel Watch's context.
func (w *Watcher) Close() {
	if w.err == nil {
		w.err = context.Canceled
		w.op.Close()
	}
}
