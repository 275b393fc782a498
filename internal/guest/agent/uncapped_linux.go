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

	// Where a walk must cover a whole image, it is put off for as long as all that the root's
	// file system has lost since the last one, to anybody, would still be within the limit.
	costly  bool
	mu      sync.Mutex
	last    int64
	partial bool
	free    unix.Statfs_t
	due     time.Time
}

// newUncappedMeter returns nil if there is no such space.
func newUncappedMeter(config *protocol.Config, options *Options) (m *uncappedMeter, err error) {
	if len(config.PolledScratch) == 0 {
		return nil, nil
	}
	m = &uncappedMeter{paths: config.PolledScratch, limit: config.Disk}
	open := fsdiff.Open
	if options.Polled != 0 { // a walk of the root would count the image
		m.paths = []string{fmt.Sprintf("/proc/self/fd/%d/.", options.Polled)}
	} else if baseline := options.Baseline; baseline != nil {
		open, m.costly = baseline.Open, baseline.IsCostly()
		m.walked(time.Now()) // a new layer is empty
	}
	// The mounts are roots here only so that they are not counted as scratch.
	m.set, err = open(slices.Concat(protocol.Strings(config.PolledMounts), m.paths), config.Unwalked()...)
	return m, err
}

// measure returns the bytes that the space takes, and whether some of it could not be walked.
func (m *uncappedMeter) measure() (size int64, partial bool) {
	if !m.costly {
		tree := m.set.Measure()
		return tree.Size(m.paths), tree.Partial
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	const perEntry = 4096
	var now unix.Statfs_t
	err := unix.Statfs("/", &now)
	most := m.last + max(int64(m.free.Bfree-now.Bfree)*now.Bsize, 0) + max(int64(m.free.Ffree-now.Ffree)*perEntry, 0)
	if start := time.Now(); err != nil || most > m.limit || start.After(m.due) { // others free space too
		tree := m.set.Measure()
		m.last, m.partial = tree.Size(m.paths), tree.Partial
		m.walked(start)
		m.free = now
	}
	return m.last, m.partial
}

func (m *uncappedMeter) walked(start time.Time) {
	_ = unix.Statfs("/", &m.free) // or the next measure walks
	m.due = time.Now().Add(max(30*time.Second, 20*time.Since(start)))
}

// size is measure's first result. It is 0 for a nil meter.
func (m *uncappedMeter) size() (size int64) {
	if m != nil {
		size, _ = m.measure()
	}
	return size
}
