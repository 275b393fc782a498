// Package filesync keeps host folders and their copies in a sandbox in step, for
// back ends that cannot mount them.
//
// It remembers each entry as it was when both sides last agreed. What has changed
// on the host since then is pushed, and what the guest reports is pulled. All
// that the guest reports is hostile: this package follows no link, changes nothing
// that is read-only, and never replaces what the host has changed. Each folder's
// policy says what is pushed, and which changes are held or private.
//
// It writes nothing to the host itself. It hands the changes to a
// review.Intake, which stores them and applies them as `sable changes apply` does.
// One that is refused stays pending there, the sandbox keeps its own version,
// and each later copy-back tries it again.
//
// Folders are copied because a bind mount can neither hide a file that appears later nor keep what the code destroys.
// If a copy is too large or deep to measure, the drop in its file system's free space counts as its growth. In a copy:
//
//   - Hidden entries: they are never sent, under any name or hard link, and one that comes to be hidden is removed. If
//     git tracks it, the copy has the committed content. Other hard links are not found on Windows.
//   - A file that the host has just made: it may be an editor's copy of a secret, so the call waits up to half a second
//     to see whether it is renamed.
//   - Held and private changes: the code keeps its own version, whatever the host does to that file, and the call
//     succeeds. After sable changes discard, the copy has the host's again.
//   - Git: commits arrive under git's own locks when the call returns. If both sides moved a branch, the code's commit
//     gets a branch beside it, and the change is flagged conflict. Objects that the code removes come back.
//   - A folder that the code removes: it stays on the host if something in it is hidden or new.
//
// A copy-back first stores the sandbox's changes in SABLE_HOME, and then applies them as sable changes apply does: it
// writes all new content before it replaces or deletes anything. Where the disk has no room for a copy of a file that
// was moved, or that is stored on the same disk, it takes that file itself, except on Windows.
//
// Code can turn one file into another in any way: gzip leaves none of its lines. So while a file is refused, the
// copy-back makes new entries, but keeps back every deletion and edit of that call, in all copied folders, unless the
// old content is on the host under another name. A conflict holds only the deletions, since both versions are on the
// host. The sandbox keeps its own version of a held file. Later calls are copied back as usual, except for files that
// are held or that resemble a refused one. If the code removes the refused file, or the disk has room again, the next
// copy-back finishes the rest.
//
// If a job keeps moving files before they can be copied, the copy-back tries for some seconds, and then holds the
// call's deletions and edits for a later one.
package filesync

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/substitute"
)

// Guest is the sandbox's side of a Syncer.
type Guest interface {
	// Changes passes on what has changed in the copies since it was last called.
	Changes(ctx context.Context, each func([]protocol.Entry) error) (protocol.Listed, error)
	// Exchange sends a request and has talk do the rest. An error from talk is the guest's fault.
	Exchange(ctx context.Context, request *protocol.Request, talk func(*protocol.Conn) error) error
}

// Config says what to keep in step.
type Config struct {
	Copies []mounts.Mount
	// Covered holds the guest paths of all mounts. A copy ends where another begins.
	Covered []string
	// Growth is how many bytes the sandbox may add to the host between two calls of Refresh.
	Growth int64
	// Origin has a folder for each of Copies. Without any, nothing is copied back.
	Origin review.Origin
	// Rescued, if not nil, has Rescue copy the last changes back. It reports what stays pending.
	Rescued func(Outcome) error
}

// Syncer keeps the copies of one sandbox in step. It is safe for concurrent use. A nil Syncer has nothing to do.
type Syncer struct {
	guest        Guest
	growth       int64
	rescued      func(Outcome) error
	storeOnly    context.Context // done once changes are only to be stored
	stopApplying func()

	mu          sync.Mutex
	folders     []*folder
	substitutes *substitute.Source
	room        int64          // the bytes of growth that are left
	intake      *review.Intake // nil if nothing is copied back
	pending     map[review.Name]*change
	// pushed holds what the host has changed in the copies since the start, until the code changes it.
	pushed map[protocol.Text]sent
	tries  int // counts the copy-backs that had something to do
	round  int // numbers the copy-backs
	unseen int // the last in which some content could not even be listed
	// hostChanged says that the host's folders or the set have changed since the pending changes were tried.
	hostChanged bool

	outcomes        int // how many have been taken
	missed          int
	causes, effects []Miss // those that wait for others are the effects
}

// Open copies the folders into the sandbox. It returns nil if there are none.
func Open(ctx context.Context, guest Guest, config Config) (*Syncer, error) {
	if len(config.Copies) == 0 {
		return nil, nil
	}
	m := &Syncer{guest: guest, growth: config.Growth, room: config.Growth, rescued: config.Rescued, pending: map[review.Name]*change{}}
	m.storeOnly, m.stopApplying = context.WithCancel(context.Background())
	var sources []substitute.Folder
	for _, mount := range config.Copies {
		f, err := openFolder(mount, &config)
		if err != nil {
			m.Close()
			return nil, errdefs.Invalidf("cannot open %q to copy it: %v; check the path and its permissions", mount.Host, err)
		}
		m.folders, sources = append(m.folders, f), append(sources, substitute.Folder{Host: f.Host})
		if f.policy != nil {
			sources[len(sources)-1].Root = f.root
		}
	}
	m.substitutes = substitute.New(sources)
	if len(config.Origin.Folders) > 0 {
		m.intake = review.NewIntake(config.Origin)
		for i, f := range m.folders {
			f.target, f.intake = config.Origin.Folders[i], m.intake
		}
	}
	err := m.push(ctx, m.scan())
	m.pushed = map[protocol.Text]sent{}
	out := m.Outcome()
	if err == nil && out.Count > 0 {
		first := out.Misses[0]
		err = errdefs.Invalidf("cannot copy %s into the sandbox: %s; mount a narrower folder, or check the disk space where the sandbox runs",
			termsafe.Line(first.Path, 200), first.Why(errdefs.SpellingOf(ctx))+first.detail)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	m.setLive(m.rescued != nil && slices.ContainsFunc(m.folders, func(f *folder) bool { return f.Writable }))
	return m, nil
}

// Refresh brings the host's changes into the sandbox.
func (m *Syncer) Refresh(ctx context.Context) error {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.room = m.growth
	if len(m.pending) > 0 && m.openIntake() == nil {
		m.intake.Release()
	}
	updates, tries := m.scan(), m.tries
	if len(updates) == 0 {
		return nil
	}
	m.hostChanged = true
	// A background job's changes must be safe on the host before any is overwritten.
	if err := m.pull(ctx, nil); err != nil {
		return err
	}
	if m.tries != tries {
		updates = m.scan()
	}
	return m.push(ctx, updates)
}

// Bounds on the extra copy-backs for files that vanish. A job that keeps saving through
// temporary files wins most of those races, and the call's own edits wait meanwhile.
const (
	minRetries = 8
	maxRetries = 50
	retryTime  = 5 * time.Second
)

// Collect brings the sandbox's changes to the host.
func (m *Syncer) Collect(ctx context.Context) error {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.pull(ctx, nil)
	// A background job that renames a file may be quicker than the fetch. Its next change says where the file is.
	start := time.Now()
	for tries := 0; err == nil && m.hasVanished() && m.storeOnly.Err() == nil; tries++ {
		if tries == maxRetries || tries >= minRetries && time.Since(start) > retryTime {
			break
		}
		err = m.pull(ctx, nil)
	}
	m.reportPending(true)
	return err
}

// Close lets go of the host's folders. It copies nothing.
func (m *Syncer) Close() {
	if m == nil {
		return
	}
	m.setLive(false)
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range m.folders {
		f.root.Close()
	}
	if m.intake != nil {
		m.intake.Drop()
	}
	m.folders, m.pending = nil, nil
}
