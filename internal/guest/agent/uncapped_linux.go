package agent

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/fsdiff"
	"github.com/sable/sable/internal/protocol"
)

// uncappedMeter measures the scratch space that no file system caps.
type uncappedMeter struct {
	paths []string
	set   *fsdiff.Set
	limit int64

	// whole is not nil where set may miss a change, and only a walk of the whole image is sure. That runs beside the calls. It
	// is put off for as long as all that the root's file system has lost since the last one, to anybody, is within the limit.
	whole   *fsdiff.Set
	mu      sync.Mutex
	walking bool
	last    int64
	partial bool
	free    unix.Statfs_t // as last seen
	lost    int64         // since the last walk began
	due     time.Time
}

const (
	// costlyWalkEvery is the least pause before such a walk that nothing calls for. What others free can hide a loss.
	costlyWalkEvery = 30 * time.Second
	// costlyWalkWait is how long one that is called for may hold a call up.
	costlyWalkWait = 500 * time.Millisecond
)

// newUncappedMeter returns nil if there is no such space.
func newUncappedMeter(config *protocol.Config, options *Options) (m *uncappedMeter, err error) {
	if len(config.PolledScratch) == 0 {
		return nil, nil
	}
	m = &uncappedMeter{paths: config.PolledScratch, limit: config.Disk}
	if options.Polled != 0 { // a walk of the root would count the image
		m.paths = []string{fmt.Sprintf("/proc/self/fd/%d/.", options.Polled)}
	}
	// The mounts are roots here only so that they are not counted as scratch.
	roots := slices.Concat(protocol.Strings(config.PolledMounts), m.paths)
	if options.Baseline == nil {
		m.set, err = fsdiff.Open(roots, config.Unwalked()...)
		return m, err
	}
	m.due = time.Now().Add(costlyWalkEvery) // a new layer is empty
	_ = unix.Statfs("/", &m.free)           // or the first measure walks
	m.set, m.whole, err = options.Baseline.Open(roots, config.Unwalked()...)
	return m, err
}

// measure returns the bytes that the space takes, and whether some of it could not be walked.
func (m *uncappedMeter) measure() (size int64, partial bool) {
	tree := m.set.Measure()
	size, partial = tree.Size(m.paths), tree.Partial
	if m.whole == nil || size > m.limit {
		return size, partial
	}
	select {
	case <-m.walkIfNeeded():
	case <-time.After(costlyWalkWait):
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(size, m.last), partial || m.partial
}

// walkIfNeeded returns a channel that is closed once there is nothing to wait for.
func (m *uncappedMeter) walkIfNeeded() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	var now unix.Statfs_t
	err, start, done := unix.Statfs("/", &now), time.Now(), make(chan struct{})
	m.lost += max(int64(m.free.Bfree-now.Bfree)*now.Bsize, 0) + max(int64(m.free.Ffree-now.Ffree)*fsdiff.EntryCost, 0)
	m.free = now
	mayBeOver := err != nil || m.last+m.lost > m.limit
	if m.walking || !mayBeOver && start.Before(m.due) {
		close(done)
		return done
	}
	m.walking, m.lost = true, 0
	go func() {
		defer close(done)
		tree := m.whole.Measure()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.walking, m.last, m.partial = false, tree.Size(m.paths), tree.Partial
		m.due = time.Now().Add(max(costlyWalkEvery, 20*time.Since(start)))
	}()
	return done
}

// size is measure's first result. It is 0 for a nil meter.
func (m *uncappedMeter) size() (size int64) {
	if m != nil {
		size, _ = m.measure()
	}
	return size
}
