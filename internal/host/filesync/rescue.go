package filesync

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// live holds the syncers of this process that have a folder to copy back to.
var live = struct {
	sync.Mutex
	syncers map[*Syncer]bool
}{syncers: map[*Syncer]bool{}}

func (m *Syncer) setLive(is bool) {
	live.Lock()
	defer live.Unlock()
	if is {
		live.syncers[m] = true
	} else {
		delete(live.syncers, m)
	}
}

func liveSyncers() []*Syncer {
	live.Lock()
	defer live.Unlock()
	return slices.Collect(maps.Keys(live.syncers))
}

// AnyOpen reports whether Rescue would have work to do.
func AnyOpen() bool { return len(liveSyncers()) > 0 }

// Busy reports whether some folder is being copied.
func Busy() bool {
	return slices.ContainsFunc(liveSyncers(), func(m *Syncer) bool {
		idle := m.mu.TryLock()
		if idle {
			m.mu.Unlock()
		}
		return !idle
	})
}

// Rescue is for a process that is about to exit without closing its sandboxes.
// It brings their last changes to the host, and returns what Config.Rescued says of those
// that stay pending. Once storeOnly is done, changes are only stored, for `sable changes` to apply.
func Rescue(storeOnly context.Context) []error {
	syncers := liveSyncers()
	failures := make([]error, len(syncers))
	var all sync.WaitGroup
	for i, m := range syncers {
		if storeOnly.Err() != nil {
			m.stopApplying()
		}
		context.AfterFunc(storeOnly, m.stopApplying)
		all.Go(func() { failures[i] = m.rescue() })
	}
	all.Wait()
	return slices.DeleteFunc(failures, func(err error) bool { return err == nil })
}

func (m *Syncer) rescue() error {
	m.mu.Lock()
	if m.folders == nil {
		m.mu.Unlock()
		return nil
	}
	_ = m.pull(context.Background(), nil) // the outcome says what a lost guest has left pending
	out := m.outcome()
	// The call that was running may have taken its misses, and will not live to report them.
	out.Count, out.Misses = 0, nil
	for _, c := range slices.DeleteFunc(m.sorted(), (*change).isHeld) {
		out.Count++
		if len(out.Misses) < maxMisses {
			out.Misses = append(out.Misses, c.miss())
		}
	}
	m.mu.Unlock()
	return m.rescued(out)
}
