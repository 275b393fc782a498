package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/guestbin"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wall"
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
}

func (s *Set) report(action string, changes []*Change) *Report {
	return &Report{Action: action, Sandboxes: s.Sandboxes, Tenant: s.Tenant, Workspace: s.Workspace, Changes: changes}
}

// Why a change is refused.
var (
	ErrConflict    = errors.New("it changed on the host meanwhile")
	ErrHeld        = errors.New("it is applied only when it is named")
	ErrInterrupted = errors.New("the apply was interrupted")
	errProtected   = errors.New("it is hidden or protected on the host")
	errNotEmpty    = errors.New("the host's folder is not empty")
	errNoFolder    = errors.New("the host does not have its folder")
	errMovedAway   = errors.New("it was moved to a file that is refused")
	errUnread      = errors.New("it could not be read")
	errName        = errors.New("this system has no such name")
)

func stillRunning(id string) error {
	return fault.Invalidf("the sandbox %s is still running, so its changes are not final; end it first, which for `sable mcp` means closing the client's connection", id)
}

// Apply carries out the changes at and beneath paths, or all if there are none.
// Those that it refuses, or does not get to, stay pending. record is told before
// and after, and nothing is applied unless the first succeeds.
//
// Each entry is replaced in one step, and how it stands is read from the host's
// folder itself. So Apply can be killed at any point and called again.
func Apply(ctx context.Context, id string, paths []string, record func(*Report) error) (*Report, error) {
	s, lock, err := openLocked(id)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	defer lock.Close()
	if s.Running {
		return nil, stillRunning(id)
	}
	chosen, err := s.choose(paths)
	if err != nil {
		return nil, err
	}
	a := &applier{Set: s, refused: map[*Change]error{}, masked: map[string]bool{}, touched: map[string]bool{}}
	if a.host, err = s.openHost(); err != nil {
		return nil, err
	}
	defer a.host.close()
	if a.blobs, err = s.openStored(blobsDir, 0o500); err != nil {
		return nil, unreadable(id, err)
	}
	defer a.blobs.close()
	if err := a.prepare(&chosen); err != nil {
		return nil, err
	}
	wanted := slices.DeleteFunc(slices.Clone(chosen.changes), func(c *Change) bool { return a.refused[c] != nil })
	if err := record(s.report(Applying, wanted)); err != nil {
		return nil, fmt.Errorf("the audit record cannot be written, so nothing was applied: %w", err)
	}
	s.Applying = true
	if err := save(s.dir, changesFile, &s.manifest); err != nil {
		return nil, fault.Unavailablef("cannot note the start of the apply: %w; give SABLE_HOME some room", err)
	}

	a.run(ctx, chosen.changes)
	report := s.report(Applied, chosen.changes)
	report.Refused = a.refused
	if err = cmp.Or(a.sync(), record(report)); err == nil {
		err = a.finish(wanted)
	}
	if err != nil {
		return report, fmt.Errorf("the apply did not end cleanly: %w; nothing is lost, so mend that and run it again", err)
	}
	return report, nil
}

type applier struct {
	*Set
	host    *way
	blobs   *way
	masked  map[string]bool
	refused map[*Change]error
	touched map[string]bool // folders whose entries have changed
	flush   flusher
}

// prepare learns what the host's folder protects today, and what may not be applied.
func (a *applier) prepare(chosen *choice) error {
	if err := a.tidy(a.host); err != nil {
		return err
	}
	policy := mounts.Policy{Protect: append(guestbin.Programs(), os.Getenv("SABLE_CONFIG")), Unsafe: true}
	for _, glob := range a.Hide {
		policy.Hide = append(policy.Hide, string(glob))
	}
	planned, err := mounts.Plan([]mounts.Request{{Host: string(a.Workspace), Guest: wall.Workspace, Writable: true}}, policy)
	if err != nil {
		return err
	}
	made := map[Name]bool{}
	for _, rel := range a.Made {
		made[rel] = true
	}
	// Where names ignore case, a protected folder has more than one.
	var closed []fs.FileInfo
	for _, mask := range planned[0].Masks {
		if a.masked[mask.Path] = !made[Name(mask.Path)]; mask.Dir && a.masked[mask.Path] {
			if at, err := a.host.find(Name(mask.Path)); err == nil && at.info != nil {
				closed = append(closed, at.info)
			}
		}
	}
	if err := a.host.Back(); err != nil {
		return err
	}
	a.host.admit = func(info fs.FileInfo) error {
		if slices.ContainsFunc(closed, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			return errProtected
		}
		return nil
	}
	for _, c := range chosen.changes {
		_, unnameable := filepath.Localize(string(c.Path))
		switch {
		case c.Flag == FlagUnread:
			a.refused[c] = errUnread
		case !c.reviewed() && !chosen.names(c):
			a.refused[c] = ErrHeld
		case unnameable != nil && runtime.GOOS == "windows":
			a.refused[c] = errName
		case c.New.isDir() && !made[c.Path] && a.host.stateOf(c) == Pending:
			a.Made = append(a.Made, c.Path)
		}
	}
	return a.lendOn(a.host)
}

func (a *applier) step(c *Change, do func(*Change, spot) error) error {
	at, err := a.host.find(c.Path)
	switch {
	case c.New == nil && absent(err):
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return errNoFolder
	case err != nil:
		return err
	}
	if c.New.isFile() && c.New.SHA256 == "" {
		if c.New.SHA256, err = a.content(c, io.Discard); err != nil {
			return err
		}
	}
	switch state := at.state(c); {
	case state == Present:
		return nil
	case a.masked[string(c.Path)]:
		return errProtected
	case state == Conflict:
		return ErrConflict
	}
	a.touched[path.Dir(string(c.Path))] = true
	return do(c, at)
}

func (a *applier) clear(_ *Change, at spot) error {
	if at.info == nil {
		return nil
	} else if !at.unmoved() {
		return ErrConflict
	}
	err := at.dir.Remove(at.name)
	if errors.Is(err, fs.ErrExist) {
		return errNotEmpty
	}
	return err
}

// place makes an entry under another name and renames it. So no reader sees half
// of it, and nothing is written through a link, hard or symbolic.
func (a *applier) place(c *Change, at spot) (err error) {
	like := at.info
	if like == nil {
		if like, err = at.dir.Stat("."); err != nil {
			return err
		}
	}
	defer at.dir.Remove(a.Temp) //nolint:errcheck // after the rename there is none
	switch {
	case c.New.isLink():
		err = at.dir.Symlink(filepath.FromSlash(string(c.New.Link)), a.Temp)
	case c.New.isDir():
		if err = at.dir.Mkdir(a.Temp, 0o700); err == nil {
			err = at.dir.Chmod(a.Temp, c.New.Mode&keptBits|like.Mode()&fs.ModeSetgid) // as mkdir inherits it
		}
	default:
		err = a.write(c, at)
	}
	if owner := factsOf(like); err == nil {
		err = giveTo(at.dir, a.Temp, owner.uid, owner.gid)
	}
	switch {
	case err != nil:
		return err
	case !at.unmoved(): // writing took time
		return ErrConflict
	}
	if err = at.dir.Rename(a.Temp, at.name); err == nil {
		a.host.learn(string(c.Path))
	}
	return err
}

func (a *applier) write(c *Change, at spot) error {
	file, err := at.dir.OpenFile(a.Temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	sum, err := a.content(c, file)
	if err == nil && sum != c.New.SHA256 {
		err = errDamaged
	}
	// A power cut must not leave an empty file in place of the old one.
	if err = cmp.Or(err, file.Chmod(c.New.Mode&keptBits)); err == nil && (at.info != nil || a.flush.due()) {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close())
}

// content copies the code's version of a file to w, and returns its SHA-256.
func (a *applier) content(c *Change, w io.Writer) (string, error) {
	at, err := a.blobs.find(Name(c.blob("new")))
	if err != nil || at.info == nil {
		return "", cmp.Or(err, errDamaged)
	}
	return at.sum(w)
}

func (a *applier) chmod(c *Change, at spot) error {
	return at.dir.Chmod(at.name, c.New.Mode&keptBits|at.info.Mode()&fs.ModeSetgid)
}

// sync gets the host's folder onto the disk, before the stored changes go.
func (a *applier) sync() error {
	for rel := range a.touched {
		if !a.flush.due() {
			break
		}
		if dir, err := a.host.To(rel); err == nil {
			_ = syncFolder(dir) // not every file system can
		}
	}
	return cmp.Or(a.host.Back(), a.flush.finish(a.host.Root))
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
	err := cmp.Or(remove(a.dir, loansFile), save(a.dir, changesFile, &a.manifest))
	for _, c := range wanted {
		if err == nil && done[c] {
			err = cmp.Or(remove(a.blobs.Root, c.blob("old")), remove(a.blobs.Root, c.blob("new")))
		}
	}
	return err
}
