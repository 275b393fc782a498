package e2bapi

import (
	"cmp"
	"context"
	"path"
	"strings"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
)

// maxPending bounds the size of the changes that a watcher holds between polls.
const maxPending = 1 << 20

type watchRequest struct {
	Path                    string
	Recursive, IncludeEntry bool
}

// eventOf returns nil for a change that E2B has no name for.
func (in *watchRequest) eventOf(e *sable.WatchEvent) object {
	kind := map[string]string{"created": "CREATE", "modified": "WRITE", "deleted": "REMOVE", "renamed": "RENAME", "touched": "CHMOD"}[e.Change]
	if kind == "" {
		return nil
	}
	event := object{"name": e.Path, "type": "EVENT_TYPE_" + kind}
	if in.IncludeEntry && e.Info != nil {
		event["entry"] = infoOf(path.Join(resolve(in.Path), e.Path), e.Info)
	}
	return event
}

func watch(x *exchange, in *watchRequest) error {
	ctx, err := x.waiting()
	if err != nil {
		return err
	}
	next, stop, err := x.sandbox.Watch(ctx, resolve(in.Path), in.Recursive)
	if err != nil {
		return err
	}
	defer stop()
	x.beginMessages(object{"start": object{}}, object{"keepalive": object{}})
	for {
		batch, err := next()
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

// watcher is a watch that its client polls. It counts among the sandbox's watches until it is removed, even if it has failed.
type watcher struct {
	request *watchRequest
	cancel  context.CancelFunc
	done    chan struct{}

	mu      sync.Mutex
	pending []sable.WatchEvent
	size    int
	err     error
}

type watcherRequest struct{ WatcherID string }

func createWatcher(x *exchange, in *watchRequest) (object, error) {
	ctx, cancel := context.WithCancel(x.sandbox.Context())
	next, stop, err := x.sandbox.Watch(ctx, resolve(in.Path), in.Recursive)
	if err != nil {
		cancel()
		return nil, err
	}
	in.Path = strings.Clone(resolve(in.Path)) // it is kept, and as it came it may be of any length
	w, id := &watcher{request: in, cancel: cancel, done: make(chan struct{})}, secret()
	go func() {
		defer close(w.done)
		defer stop()
		for w.keep(next()) {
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

// pollWatcher reports a failure only after the events that came before it.
func pollWatcher(x *exchange, in *watcherRequest) (object, error) {
	found, ok := x.sandbox.watchers.Load(in.WatcherID)
	if !ok {
		return nil, errNoWatcher()
	}
	w := found.(*watcher)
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
