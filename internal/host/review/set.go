package review

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/workspace/layer"
)

// Set is the pending changes of a sandbox.
type Set struct {
	header
	manifest
	// Running says that code may still add to the changes, which are as they were when the set was opened.
	Running bool

	id  string
	dir *os.Root
	// command and running are the locks of those names, while this process holds them.
	command, running *os.File
	erased           bool // only the locks and the folder are left, for Close to remove
}

// ID is that of the set's first sandbox, with a suffix for the copy-back of a sandbox that has a Draft too.
func (s *Set) ID() string { return s.id }

// Close releases the set and its locks.
func (s *Set) Close() {
	if s.dir != nil {
		s.dir.Close()
	}
	for _, lock := range []*os.File{s.running, s.command} {
		if lock != nil && s.erased {
			lockfile.RemoveWithFolder(lock)
		}
		lock.Close()
	}
	s.command, s.running, s.erased = nil, nil, false
}

// open reads a set's header.
func open(id string) (*Set, error) {
	store, err := storeDir()
	if err != nil {
		return nil, err
	}
	dir, err := os.OpenRoot(filepath.Join(store, id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrSettled
	} else if err != nil {
		return nil, unreadable(id, err)
	}
	s := &Set{id: id, dir: dir}
	switch err = load(dir, headerFile, &s.header); {
	case s.Version > version:
		err = errdefs.Unavailablef("the changes of %s are in format %d, which is newer than this Sable; use the release that made them", id, s.Version)
	case err != nil && !hasHeader(dir.Name()):
		err = ErrSettled
	case err != nil || len(s.Sandboxes) == 0:
		err = unreadable(id, cmp.Or(err, errDamaged))
	default:
		return s, nil
	}
	s.Close()
	return nil, err
}

var errDamaged = errors.New("what is stored is damaged")

func unreadable(id string, err error) error {
	return errdefs.Unavailablef("cannot read the changes of %s: %w; check SABLE_HOME, or drop them with `sable changes discard %[1]s`", id, err)
}

// Open returns a set to look at. One whose owner has died is sealed first. One that is running and has no change counts as settled.
func Open(id string) (*Set, error) {
	s, err := openLocked(id)
	if err == nil {
		s.command.Close()
		s.command = nil
	}
	return s, err
}

// openLocked is Open, but keeps the command lock until Close.
func openLocked(id string) (*Set, error) {
	s, err := open(id)
	if err != nil {
		return nil, err
	}
	if s.command, err = lockCommand(s.dir.Name()); err == nil {
		err = s.read()
	}
	if err == nil {
		return s, nil
	}
	_, gone := s.dir.Lstat(headerFile)
	s.Close()
	if errors.Is(err, ErrSettled) && s.Running {
		return nil, err
	} else if !errors.Is(gone, fs.ErrNotExist) {
		return nil, unreadable(id, err)
	}
	sweep(s.dir.Name()) // locking may have made the folder again
	return nil, ErrSettled
}

// read fills in the changes. The command lock must be held.
func (s *Set) read() (err error) {
	if err = load(s.dir, changesFile, &s.manifest); errors.Is(err, fs.ErrNotExist) {
		err = s.readView()
	}
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(s.Changes, s.damaged):
		return errDamaged
	case len(s.Changes) == 0 && s.Running:
		return ErrSettled
	case len(s.Changes) == 0:
		return cmp.Or(s.settle(), ErrSettled)
	case s.View == CopyBack && s.Applying && s.restarted():
		// A copy-back that was cut short has not synced its contents. Those that have a hash are checked against it.
		s.Unsynced = s.Unsynced || slices.ContainsFunc(s.Changes, func(c *Change) bool { return c.New.isFile() && c.New.SHA256 == "" })
	}
	return nil
}

// damaged reports whether a stored change names no entry of the set's folders.
func (s *Set) damaged(c *Change) bool {
	if c == nil || c.Latest() == nil {
		return true
	}
	i, rel := locate(s.folders(), c.Path)
	return i < 0 || rel == "." || !fs.ValidPath(strings.ToValidUTF8(rel, "?"))
}

func (s *Set) readView() (err error) {
	if s.Running, err = s.isRunning(); err != nil {
		return err
	}
	if s.Running {
		err = s.compare()
	}
	// The owner may have sealed it meanwhile, and a view that is half removed reads as deletions.
	if _, statErr := s.dir.Lstat(changesFile); statErr == nil {
		s.Running, s.manifest = false, manifest{}
		return load(s.dir, changesFile, &s.manifest)
	}
	if err = errors.Join(load(s.dir, headerFile, &s.header), err); err != nil || s.Running {
		return err
	}
	s.Unsynced = s.restarted()
	return s.seal()
}

func lockCommand(dir string) (*os.File, error) {
	return lockfile.Lock(context.Background(), filepath.Join(dir, commandLock))
}

func (s *Set) tryLock(name string) (*os.File, error) {
	return lockfile.TryLock(filepath.Join(s.dir.Name(), name))
}

func (s *Set) isRunning() (bool, error) {
	lock, err := s.tryLock(runningLock)
	if errors.Is(err, lockfile.ErrLocked) {
		return true, nil
	}
	lock.Close()
	return err == nil && !s.gateEnded(), err
}

// filesOf returns where in the set the view has a folder's entries.
func (h *header) filesOf(i int) string {
	if h.View == Gate {
		return layersDir + "/" + layer.Files(i)
	}
	name, _ := h.copyNames(i)
	return name
}

// openViews opens the view of each folder that has one. mayChmod lets it chmod what cannot be read, which is safe only when no code runs.
func (s *Set) openViews(mayChmod bool) (*host, error) {
	var need fs.FileMode
	if mayChmod {
		need = 0o500
	}
	views := &host{folders: s.folders(), walkers: make([]*walker, len(s.folders()))}
	for i, f := range views.folders {
		info, err := s.dir.Lstat(s.filesOf(i))
		if errors.Is(err, fs.ErrNotExist) && (s.View == Gate || !f.Reviewed) {
			continue
		}
		if err == nil && lacks(info, need) {
			_ = s.dir.Chmod(s.filesOf(i), 0o700) // the folder's own mode is never applied
		}
		if views.walkers[i], err = s.openStored(s.filesOf(i), need); err != nil {
			return nil, errors.Join(err, views.close())
		}
	}
	return views, nil
}

// openStored opens a folder of the set's.
func (s *Set) openStored(name string, need fs.FileMode) (*walker, error) {
	root, err := s.dir.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	return newWalker(root, need), nil
}

// ViewPath is where the view is, for as long as some of it could not be read.
func (s *Set) ViewPath() string {
	if s.View == Gate {
		return filepath.Join(s.dir.Name(), layersDir)
	}
	return filepath.Join(s.dir.Name(), filesDir)
}
