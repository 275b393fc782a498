// Package mirror keeps host folders and their copies in a sandbox in step, for
// back ends that cannot mount them.
//
// It remembers each entry as it was when both sides last agreed. What has changed
// on the host since then is pushed, and what the guest reports is pulled. All
// that the guest reports is hostile: the mirror follows no link, changes nothing
// that is masked or read-only, and never replaces what the host has changed.
package mirror

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wire"
)

// Guest is the far side of a Mirror.
type Guest interface {
	// Changes passes on what has changed in the copies since it was last called.
	Changes(ctx context.Context, each func([]wire.Entry) error) (wire.Listed, error)
	// Exchange sends a request and has talk do the rest. An error from talk is the guest's fault.
	Exchange(ctx context.Context, request *wire.Request, talk func(*wire.Conn) error) error
}

// Config says what to mirror.
type Config struct {
	Copies []mounts.Mount
	// Covered holds the guest paths of all mounts. A copy ends where another begins.
	Covered []string
	// Hide holds the globs that made the masks. They apply to later entries too.
	Hide []string
	// Growth is how many bytes the sandbox may add to the host between two calls of Refresh.
	Growth int64
}

// Miss is a change that did not reach the other side as it was made.
type Miss struct {
	Path   string // in the sandbox
	Change wire.Change
	// Conflict is true if the host had changed the entry too. The host's version
	// stays, and the sandbox's, if there is one, lies beside it.
	Conflict bool
	Why      string
}

// maxMisses bounds those that wait to be taken.
const maxMisses = 1000

// Mirror is safe for concurrent use. A nil Mirror has nothing to do.
type Mirror struct {
	guest  Guest
	growth int64

	mu      sync.Mutex
	folders []*folder
	room    int64
	misses  []Miss
}

// Open copies the folders into the sandbox. It returns nil if there are none.
func Open(ctx context.Context, guest Guest, config Config) (*Mirror, error) {
	if len(config.Copies) == 0 {
		return nil, nil
	}
	m := &Mirror{guest: guest, growth: config.Growth, room: config.Growth}
	for _, mount := range config.Copies {
		f, err := openFolder(mount, &config)
		if err != nil {
			m.Close()
			return nil, fault.Invalidf("cannot open %q to copy it: %v; check the path and its permissions", mount.Host, err)
		}
		m.folders = append(m.folders, f)
	}
	err := m.push(ctx)
	if err == nil && len(m.misses) > 0 {
		err = fault.Invalidf("cannot copy %s into the sandbox: %s; mount a narrower folder, or check the disk space where the sandbox runs",
			inert.Line(m.misses[0].Path, 200), m.misses[0].Why)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Refresh brings the host's changes into the sandbox.
func (m *Mirror) Refresh(ctx context.Context) error {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.room = m.growth
	if !slices.ContainsFunc(m.folders, func(f *folder) bool { return len(f.scan()) > 0 }) {
		return nil
	}
	// A background job's changes must be safe on the host before any is overwritten.
	if err := m.pull(ctx, nil); err != nil {
		return err
	}
	return m.push(ctx)
}

// Collect brings the sandbox's changes to the host.
func (m *Mirror) Collect(ctx context.Context) error {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.pull(ctx, nil)
}

// Misses returns those since it was last called.
func (m *Mirror) Misses() (misses []Miss) {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	misses, m.misses = m.misses, nil
	return misses
}

// Close lets go of the host's folders. It copies nothing.
func (m *Mirror) Close() {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range m.folders {
		f.root.Close()
	}
	m.folders = nil
}

func (m *Mirror) miss(path string, change wire.Change, why error) {
	miss := Miss{Path: path, Change: change, Conflict: errors.Is(why, errConflict), Why: inert.Line(why.Error(), 300)}
	if len(m.misses) < maxMisses {
		m.misses = append(m.misses, miss)
	} else if miss.Conflict {
		m.misses[maxMisses-1] = miss // a flood of other misses must not hide that there are conflicts
	}
}
