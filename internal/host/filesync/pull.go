package filesync

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// change is a difference between the sandbox and the host that the code has made.
type change struct {
	*review.Change
	folder *folder
	rel    string
	place  policy.Place
	staged string // as in a record
	judged string // its Flag, unless it does not fit

	// charged is what the change, with those that it replaced, has taken from the room. fits is false if it needs more.
	charged int64
	fits    bool
	// displaced means that the sandbox has been given the host's entry again, so only the set has the code's.
	displaced  bool
	why        error // the reason why the host does not have it; nil before the first try
	reportedIn int   // numbers the Outcome that reports it, from 1
}

func (c *change) isFile() bool { return c.New != nil && c.New.Mode.IsRegular() }
func (c *change) isDir() bool  { return c.New != nil && c.New.Mode.IsDir() }

// hasContent reports whether something would be lost with the change.
func (c *change) hasContent() bool { return c.New != nil && !c.isDir() }

// pull is one copy-back. It takes the guest's changes, other than the echoes of what
// was just pushed, and applies them together with those that are still pending.
func (m *Syncer) pull(ctx context.Context, pushed map[protocol.Text]sent) error {
	entries, whole, err := m.list(ctx, pushed)
	if err != nil {
		return err
	}
	m.round++
	if !whole {
		for _, f := range m.folders {
			if f.Dir {
				m.unseen = m.round
				m.miss(Miss{Path: f.Guest, Change: protocol.Modified, why: errTooMany})
			}
		}
	}
	if m.intake == nil || len(entries) == 0 && (pushed != nil || !m.worthRetrying()) {
		return nil
	}
	m.hostChanged = false
	m.tries++
	openErr := m.openIntake()
	for _, e := range entries {
		m.admit(e)
	}
	m.checkHost()
	m.fit()
	if openErr == nil {
		err = m.copyBack(ctx)
	} else {
		m.refuseAll(storeFailure(openErr))
	}
	m.reportPending(false)
	return err
}

// worthRetrying reports whether a pending change might fare otherwise than it did last time.
func (m *Syncer) worthRetrying() bool {
	for _, c := range m.pending {
		final := c.displaced || waits(c.why) || c.Flag == review.FlagProtected && m.intake.Has(c.Change)
		held := c.Waits() && c.isHeld()
		if !held && (m.hostChanged || !final) {
			return true
		}
	}
	return false
}

// list returns the guest's changes, and whether those are all.
func (m *Syncer) list(ctx context.Context, pushed map[protocol.Text]sent) (entries []protocol.Entry, whole bool, err error) {
	listed, err := m.guest.Changes(ctx, func(batch []protocol.Entry) error {
		for _, e := range batch {
			s, wasPushed := pushed[e.Path]
			// Where a folder and a file changed places, the push has deleted the old one.
			if !wasPushed || !s.echoes(&e) && (e.Change != protocol.Deleted || e.Mode.IsDir() == s.entry.Mode.IsDir()) {
				entries = append(entries, e)
			}
		}
		return nil
	})
	return entries, !listed.Truncated, err
}

// openIntake locks the set, and forgets the changes that a person has applied or discarded.
func (m *Syncer) openIntake() error {
	gone, err := m.intake.Open()
	for p, c := range m.pending {
		if gone[c.Blob] {
			delete(m.pending, p)
			c.folder.adopt(c)
			m.hostChanged = true
		}
	}
	return err
}

// copyBack stores the pending changes, applies them, and closes the intake. Nothing on the
// host is touched until all content has arrived, or is known not to. An error is the guest's.
func (m *Syncer) copyBack(ctx context.Context) error {
	var guestErr error
	interrupted := false
	m.intake.For(ctx)
	if len(m.pending) > 0 {
		if err := m.intake.Note(m.changes(), m.unseen); err != nil {
			m.refuseAll(storeFailure(err))
		} else if guestErr = m.fetch(ctx); guestErr != nil || m.storeOnly.Err() != nil {
			interrupted = true
			m.refuseAll(errInterrupted)
		} else {
			m.apply()
			interrupted = m.storeOnly.Err() != nil
		}
	}
	// A failure leaves the manifest that was noted, which lists more but is as good.
	_ = m.intake.Close(m.changes(), interrupted)
	return guestErr
}

func (m *Syncer) changes() []*review.Change {
	all := make([]*review.Change, 0, len(m.pending))
	for _, c := range m.pending {
		all = append(all, c.Change)
	}
	return all
}

// sorted returns the pending changes, each folder before what it holds.
func (m *Syncer) sorted() []*change {
	all := make([]*change, 0, len(m.pending))
	for _, p := range slices.Sorted(maps.Keys(m.pending)) {
		all = append(all, m.pending[p])
	}
	return all
}

func (m *Syncer) refuseAll(why error) {
	for _, c := range m.pending {
		if c.why == nil {
			c.why = why
		}
	}
}

// apply has package review write the changes to the host, and records what the two sides now agree on.
func (m *Syncer) apply() {
	// Fetching took time, in which the host may have made what is to be protected.
	if m.checkHost() {
		m.fit()
		if err := m.intake.Note(m.changes(), m.unseen); err != nil {
			m.refuseAll(storeFailure(err))
			return
		}
	}
	refused := map[*review.Change]error{}
	for _, c := range m.pending {
		switch {
		case c.Flag == review.FlagProtected:
			refused[c.Change] = errLocked
		case c.displaced:
			refused[c.Change] = review.ErrConflict
		case !c.fits:
			refused[c.Change] = errTooMuch
		}
	}
	roots := make([]*os.Root, len(m.folders))
	for i, f := range m.folders {
		roots[i] = f.root
	}
	applied, err := m.intake.Apply(m.storeOnly, roots, refused)
	// These are the folders that have a pending change directly in them, and one that is not just held.
	holding, failing := map[string]bool{}, map[string]bool{}
	for _, c := range slices.Backward(m.sorted()) {
		info, done := applied[c.Change]
		why := refused[c.Change]
		switch {
		case done:
			delete(m.pending, c.Path)
			c.folder.agree(c, info)
			continue
		case why == nil:
			why = safefs.Bare(err)
		case errors.Is(why, review.ErrNotEmpty) && failing[string(c.Path)]:
			why = errHolding
		case errors.Is(why, review.ErrNotEmpty) && holding[string(c.Path)]:
			why = errHoldingHeld
		case errors.Is(why, review.ErrNotEmpty) && c.New == nil && c.folder.agreed[c.rel] != nil:
			// The host keeps the folder for what is hidden or new in it.
			delete(m.pending, c.Path)
			c.folder.agreed[c.rel].absent = true
			continue
		case c.why != nil && (errors.Is(why, review.ErrMissing) || errors.Is(why, review.ErrHeld) && !m.intake.Has(c.Change)):
			why = c.why // why it was not stored
		case errors.Is(why, review.ErrConflict) && !errors.Is(c.why, review.ErrConflict):
			c.reportedIn = 0
		}
		c.why = why
		// What the host has put there stays, and there is nothing of the code's to keep.
		if !c.hasContent() && !holding[string(c.Path)] && (errors.Is(why, review.ErrConflict) || errors.Is(why, review.ErrNotEmpty)) {
			m.giveUp(c, why)
			continue
		}
		if errors.Is(why, review.ErrConflict) {
			c.folder.restore(c.rel)
		}
		parent := path.Dir(string(c.Path))
		holding[parent], failing[parent] = true, failing[parent] || !c.isHeld()
	}
}

// giveUp reports a change that is not kept, and has the next push undo it in the sandbox.
func (m *Syncer) giveUp(c *change, why error) {
	if m.pending[c.Path] == c {
		delete(m.pending, c.Path)
	}
	c.folder.restore(c.rel)
	c.why = why
	m.miss(c.miss())
}

// checkHost fits the pending changes to what the host has done since the last scan.
// It reports whether that changed their list or their flags.
func (m *Syncer) checkHost() (changed bool) {
	before, all := len(m.pending), m.sorted()
	for _, f := range m.folders {
		f.readRepositories()
		seen := map[string]fs.FileInfo{}
		walker := safefs.Walker{Root: f.root, Step: safefs.Descend}
		for _, c := range all {
			if c.folder == f && !c.displaced && c.Flag != review.FlagProtected {
				flag := c.Flag
				m.checkEntry(c, &walker, seen)
				changed = changed || c.Flag != flag || m.pending[c.Path] != c
			}
		}
		_ = walker.Back() // only a Leave can fail
	}
	return changed || len(m.pending) != before
}

func (m *Syncer) checkEntry(c *change, walker *safefs.Walker, seen map[string]fs.FileInfo) {
	f := c.folder
	info, missing := f.lookUp(walker, c.rel, seen)
	c.judge()
	switch {
	case c.Flag == review.FlagProtected || !c.Staged && m.staysInside(c):
	case c.onlyRefreshes() && !c.Staged:
		delete(m.pending, c.Path)
	case info != nil:
		c.overlookRefresh(info)
	case !missing || c.New == nil:
	default:
		// If the host has removed what the code changed, or a folder on the way, the code's version is new there.
		c.Old = nil
		delete(f.agreed, c.rel)
		for dir := path.Dir(c.rel); dir != "." && seen[dir] == nil; dir = path.Dir(dir) {
			if !m.needFolder(f, dir) {
				break
			}
		}
	}
}

// maxUnlisted bounds the folders that are made though the guest never listed
// them, as it does not list those that a back end made on the way to a mount.
const maxUnlisted = 64

// needFolder adds the creation of a folder that the host lacks, and reports whether it did.
func (m *Syncer) needFolder(f *folder, rel string) bool {
	p, mode := f.target.Path(rel), fs.ModeDir|0o755
	switch agreed := f.agreed[rel]; {
	case m.pending[p] != nil:
		return false
	case agreed != nil && agreed.info.IsDir():
		mode = fs.ModeDir | agreed.info.Mode().Perm() | 0o700
	case f.unlisted == maxUnlisted:
		return false
	default:
		f.unlisted++
	}
	delete(f.agreed, rel)
	m.pending[p] = &change{Change: &review.Change{Path: p, New: &review.Entry{Mode: mode}, First: m.round, Last: m.round}, folder: f, rel: rel}
	m.pending[p].judge()
	return true
}
