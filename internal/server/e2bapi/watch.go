package e2bapi

import (
	"cmp"
	"context"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/service"
)

const (
	// maxPending bounds the size of the changes that a watcher holds between polls.
	maxPending = 1 << 20
	// syncPatience is how long an answer waits for the events that should come before it.
	syncPatience = 5 * time.Second
)

type watchRequest struct {
	Path                    string
	Recursive, IncludeEntry bool
}

// eventOf returns nil for a change that E2B has no name for. Path must be absolute by now.
func (in *watchRequest) eventOf(e *sable.WatchEvent) object {
	kind := map[string]string{"created": "CREATE", "modified": "WRITE", "deleted": "REMOVE", "renamed": "RENAME", "touched": "CHMOD"}[e.Change]
	if kind == "" {
		return nil
	}
	event := object{"name": e.Path, "type": "EVENT_TYPE_" + kind}
	if in.IncludeEntry && e.Info != nil {
		event["entry"] = infoOf(path.Join(in.Path, e.Path), e.Info)
	}
	return event
}

func watch(x *exchange, in *watchRequest) error {
	ctx, err := x.waiting()
	if err != nil {
		return err
	}
	in.Path = x.resolve(in.Path)
	changes, err := x.sandbox.Watch(ctx, in.Path, in.Recursive)
	if err != nil {
		return err
	}
	defer changes.Close()
	x.sandbox.streamedWatches.Store(changes, nil)
	defer x.sandbox.streamedWatches.Delete(changes)
	x.beginMessages(object{"start": object{}}, object{"keepalive": object{}})
	for {
		batch, err := changes.Next()
		if err != nil {
			return cmp.Or(context.Cause(ctx), err) // err may only say that ctx has ended
		}
		for i := range batch {
			if event := in.eventOf(&batch[i]); event != nil {
				x.send(message(object{"filesystem": event}))
			}
		}
	}
}

// flushWatches sends each streamed watch the events of a change, before the answer to the call that made it.
func (x *exchange) flushWatches() {
	ctx, cancel := context.WithTimeout(x.ctx(), syncPatience)
	defer cancel()
	for changes := range x.sandbox.streamedWatches.Range {
		_ = changes.(*service.Watch).Sync(ctx) // the events of a client that is slow to read come late
	}
}

// watcher is a watch that its client polls. It counts among the sandbox's watches until it is removed, even if it has failed.
type watcher struct {
	request *watchRequest
	changes *service.Watch
	cancel  context.CancelFunc
	done    chan struct{}

	mu      sync.Mutex
	pending []sable.WatchEvent
	size    int
	err     error
}

type watcherRequest struct{ WatcherID string }

func createWatcher(x *exchange, in *watchRequest) (object, error) {
	ctx, cancel := context.WithCancel(x.user.acting(x.sandbox.Context()))
	changes, err := x.sandbox.Watch(ctx, x.resolve(in.Path), in.Recursive)
	if err != nil {
		cancel()
		return nil, err
	}
	in.Path = strings.Clone(x.resolve(in.Path)) // it is kept, and as it came it may be of any length
	w, id := &watcher{request: in, changes: changes, cancel: cancel, done: make(chan struct{})}, secret()
	go func() {
		defer close(w.done)
		defer changes.Close()
		for w.keep(changes.Next()) {
		}
		<-ctx.Done()
	}()
	x.sandbox.watchers.Store(id, w)
	return object{"watcherId": id}, nil
}

// keep reports whether the watch goes on.
func (w *watcher) keep(batch []sable.WatchEvent, err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range batch {
		w.size += sizeOf(e)
		if w.size > maxPending {
			err = errdefs.Invalidf("too much changed between two polls, and some events were lost; list the folder, and watch it again")
			break
		}
		w.pending = append(w.pending, e)
	}
	w.err = err
	return err == nil
}

// sizeOf is about how many bytes an event holds.
func sizeOf(e sable.WatchEvent) int {
	n := 64 + len(e.Path) + len(e.Change)
	if info := e.Info; info != nil {
		n += 32 + len(info.Link) + len(info.Owner) + len(info.Group)
		for name, value := range info.Attributes {
			n += 32 + len(name) + len(value)
		}
	}
	return n
}

func errNoWatcher() error {
	return api.NotFound.Errorf("the watcher was not found; watch the folder again")
}

// catchUp waits for the events of all the changes so far.
func (w *watcher) catchUp(ctx context.Context) {
	w.mu.Lock()
	failed := w.err != nil
	w.mu.Unlock()
	if !failed {
		ctx, cancel := context.WithTimeout(ctx, syncPatience)
		defer cancel()
		_ = w.changes.Sync(ctx) // what is late comes with the next poll
	}
}

// pollWatcher reports a failure only after the events that came before it.
func pollWatcher(x *exchange, in *watcherRequest) (object, error) {
	found, ok := x.sandbox.watchers.Load(in.WatcherID)
	if !ok {
		return nil, errNoWatcher()
	}
	w := found.(*watcher)
	w.catchUp(x.ctx())
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) == 0 && w.err != nil {
		return nil, w.err
	}
	events := []object{}
	for i := range w.pending {
		if event := w.request.eventOf(&w.pending[i]); event != nil {
			events = append(events, event)
		}
	}
	w.pending, w.size = nil, 0
	return object{"events": events}, nil
}

func removeWatcher(x *exchange, in *watcherRequest) (object, error) {
	found, ok := x.sandbox.watchers.LoadAndDelete(in.WatcherID)
	if !ok {
		return nil, errNoWatcher()
	}
	w := found.(*watcher)
	w.cancel()
	<-w.done
	return nil, nil
}
