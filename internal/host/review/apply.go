package review

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/errdefs"
)

// The actions of a Report.
const (
	Applying  = "applying"  // these are about to be applied
	Applied   = "applied"   // how that ended
	Discarded = "discarded" // these are about to be dropped
)

// Report is what is done to a set.
type Report struct {
	Action    string
	Sandboxes []string
	Tenant    string
	Workspace Name
	Changes   []*Change
	// Refused says why some of Changes stay pending.
	Refused map[*Change]error
	// Kept holds the host paths that a discard gave to files which an interrupted apply had
	// moved half-way. It is set after the report has been recorded.
	Kept []Name
}

func (s *Set) report(action string, changes []*Change) *Report {
	return &Report{Action: action, Sandboxes: s.Sandboxes, Tenant: s.Tenant, Workspace: s.Workspace, Changes: changes}
}

// Why a change is refused.
var (
	ErrConflict    = errors.New("it changed on the host meanwhile")
	ErrHeld        = errors.New("it is applied only when it is named")
	ErrInterrupted = errors.New("the apply was interrupted")
	ErrProtected   = errors.New("it is hidden or protected on the host")
	ErrNotEmpty    = errors.New("the host's folder is not empty")
	errNoFolder    = errors.New("the host does not have its folder")
	errUnread      = errors.New("it could not be read")
	errName        = errors.New("this system has no such name")
)

func stillRunning(id string) error {
	return errdefs.Invalidf("the sandbox %s is still running, so its changes are not final; end it first, which for `sable mcp` means closing the client's connection", id)
}

// Apply carries out the changes at and beneath paths, or all if there are none.
// Those that it refuses, or does not get to, stay pending. record is told before
// and after, and nothing is applied unless the first succeeds.
//
// Each entry is replaced in one step, and how it stands is read from the host's
// folder itself. So Apply can be killed at any point and called again.
func Apply(ctx context.Context, id string, paths []string, record func(*Report) error) (*Report, error) {
	s, err := openLocked(id)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if s.Running {
		return nil, stillRunning(id)
	}
	if s.Unsynced && len(paths) == 0 {
		return nil, errdefs.Invalidf("the machine may have stopped before the changes of %s reached the disk, so files may be empty, cut short or missing; "+
			"read `sable changes diff %[1]s`, and then name the paths to apply", id)
	}
	a, err := s.newApplier(nil)
	if err != nil {
		return nil, err
	}
	defer a.close()
	if len(paths) == 0 {
		a.unseen = s.Unseen
	}
	if err := a.recover(); err != nil {
		return nil, err
	}
	a.judge = s.newJudge(a.host, true)
	if s.View != CopyBack {
		a.since = s.Created
	}
	chosen, err := a.judge.choose(paths)
	if err != nil {
		return nil, err
	}
	s.Changes = a.judge.sift(s.Changes)
	chosen.keep(s.Changes)
	for _, c := range chosen.changes {
		if c.heldBack() && !chosen.names(c) && a.host.stateOf(c) != Present {
			a.refused[c] = ErrHeld
		}
	}
	if err := a.prepare(chosen.changes); err != nil {
		return nil, err
	}
	wanted := slices.DeleteFunc(slices.Clone(chosen.changes), func(c *Change) bool { return a.refused[c] != nil })
	endStep, err := a.recordApply(ctx)
	if err != nil {
		return nil, err
	}
	defer endStep()
	if err := record(s.report(Applying, wanted)); err != nil {
		return nil, fmt.Errorf("the audit record cannot be written, so nothing was applied: %w", err)
	}
	s.Applying = true
	if err := save(s.dir, changesFile, &s.manifest); err != nil {
		return nil, errdefs.Unavailablef("cannot note the start of the apply: %w; give SABLE_HOME some room", err)
	}

	a.run(ctx, chosen.changes)
	report := s.report(Applied, chosen.changes)
	report.Refused = a.refused
	if err = errors.Join(a.sync(), record(report)); err == nil {
		err = a.finish(wanted)
	}
	if err != nil {
		return report, fmt.Errorf("the apply did not end cleanly: %w; nothing is lost, so mend that and run it again", err)
	}
	return report, nil
}

// applier writes changes to the host. It is the only code that does, for a review and for a copy-back.
type applier struct {
	*Set
	host     *host
	contents *contents
	judge    *judge
	// unseen is the Unseen of the manifest, unless a person has named the changes to apply.
	unseen int
	// beside says to put the code's version of a conflicting entry next to the host's.
	beside bool
	// lazy leaves it to the system when files reach the disk.
	lazy bool
	// since is when the code last saw the host as it was, or earlier.
	since time.Time

	attempted map[*Change]bool // those that this apply sets out to carry out
	refused   map[*Change]error
	secret    map[*Change]bool        // those that would replace or add to what the host hides
	applied   map[*Change]fs.FileInfo // the host's entry for each change that it has
	staged    map[*Change]hostFolder
	touched   map[hostFolder]bool // folders whose entries have changed
	flush     flusher
	recorder  *recorder
	// movesBack is nil but in an undo. It has the change that takes away the very file that a change puts back.
	movesBack map[*Change]*Change
}

// hostFolder is a folder on the host, and the walker that reaches it.
type hostFolder struct {
	walker *walker
	rel    string
}

// newApplier takes ownership of h. If h is nil, it opens the folders by their paths.
func (s *Set) newApplier(h *host) (a *applier, err error) {
	if h == nil {
		if h, err = s.openHost(); err != nil {
			return nil, err
		}
	}
	a = &applier{
		Set: s, host: h, attempted: map[*Change]bool{}, secret: map[*Change]bool{}, refused: map[*Change]error{},
		applied: map[*Change]fs.FileInfo{}, staged: map[*Change]hostFolder{}, touched: map[hostFolder]bool{},
	}
	if a.contents, err = s.openContents(h); err != nil {
		return nil, errors.Join(err, h.close())
	}
	return a, nil
}

func (a *applier) close() {
	a.contents.close()
	_ = a.host.close() // sync has reported any mode that could not be restored
}

// prepare refuses what can never be applied, and notes the folders that are to be made.
func (a *applier) prepare(changes []*Change) error {
	made := a.made()
	for _, c := range changes {
		_, rel := a.host.walker(c.Path)
		_, unnameable := filepath.Localize(rel)
		switch {
		case a.refused[c] != nil:
		case c.Flag == FlagUnread:
			a.refused[c] = errUnread
		case c.Flag == FlagProtected:
			a.refused[c] = ErrProtected
		case unnameable != nil && runtime.GOOS == "windows":
			a.refused[c] = errName
		case c.New.isDir() && !made[c.Path] && a.host.stateOf(c) == Pending:
			a.Made = append(a.Made, c.Path)
		}
		a.secret[c] = a.judge.guardsSecret(c)
		a.attempted[c] = a.refused[c] == nil
	}
	return a.allowTempChmods(a.host)
}

// step calls do if the host's entry is still as the code found it. If the host has the change already, it only notes that.
func (a *applier) step(c *Change, do func(*Change, dirEntry) error) error {
	if c.New.isFile() && c.New.SHA256 == "" {
		from, err := a.contents.find(c)
		if err == nil {
			c.New.SHA256, err = from.sum(io.Discard)
		}
		if err != nil {
			return err
		}
	}
	at, err := a.host.find(c.Path)
	switch {
	case c.New == nil && absent(err):
		a.applied[c] = nil
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return errNoFolder
	case err != nil:
		return err
	}
	switch state := at.state(c); {
	case state == Present:
		if err := a.syncFound(c, a.folderOf(c), at); err != nil {
			return err
		}
		a.applied[c] = at.info
		return nil
	case a.secret[c]:
		return ErrProtected
	case state == Conflict:
		return ErrConflict
	}
	return a.recorder.around(a, c, at, do)
}

// syncFound has sync cover a file of c's that is on the host already, since an apply that was killed may have left it unsynced.
func (a *applier) syncFound(c *Change, in hostFolder, at dirEntry) error {
	if a.lazy || !c.New.isFile() {
		return nil
	}
	a.touched[in] = true
	return a.flush.sync(at.dir, at.name)
}

// sync gets what has been written to the host onto the disk.
func (a *applier) sync() error {
	if a.lazy {
		return a.host.back()
	}
	for folder := range a.touched {
		if !a.flush.due() {
			break
		}
		if dir, err := folder.walker.To(folder.rel); err == nil {
			_ = syncFolder(dir) // not every file system can
		}
	}
	err := a.host.each(func(_ Folder, w *walker) error { return errors.Join(w.Back(), a.flush.finish(w.Root)) })
	a.flush = flusher{}
	clear(a.touched)
	return err
}

// finish drops the changes that were applied.
func (a *applier) finish(wanted []*Change) error {
	done := map[*Change]bool{}
	for _, c := range wanted {
		done[c] = a.refused[c] == nil
	}
	a.Changes, a.Applying = slices.DeleteFunc(slices.Clone(a.Changes), func(c *Change) bool { return done[c] }), false
	if len(a.Changes) == 0 {
		return a.settle()
	}
	err := errors.Join(cleanup.RemoveTree(a.dir, tempChmodsFile), save(a.dir, changesFile, &a.manifest))
	for _, c := range wanted {
		if err == nil && done[c] {
			err = errors.Join(cleanup.RemoveTree(a.contents.blobs.Root, c.blob("old")), cleanup.RemoveTree(a.contents.blobs.Root, c.blob("new")))
		}
	}
	return err
}
