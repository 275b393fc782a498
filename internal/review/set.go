package review

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/filelock"
	"github.com/sable/sable/internal/nolink"
)

// Set is the pending changes of a sandbox.
type Set struct {
	header
	manifest
	// Running says that code may still add to the changes, which are as they were when the set was opened.
	Running bool

	dir *os.Root
}

// ID is that of the set's first sandbox.
func (s *Set) ID() string { return s.Sandboxes[0] }

// Close releases the set.
func (s *Set) Close() { s.dir.Close() }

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
	s := &Set{dir: dir}
	switch err = load(dir, headerFile, &s.header); {
	case s.Version > version:
		err = fault.Unavailablef("the changes of %s are in format %d, which is newer than this Sable; use the release that made them", id, s.Version)
	case errors.Is(err, fs.ErrNotExist):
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
	return fault.Unavailablef("cannot read the changes of %s: %w; check SABLE_HOME, or drop them with `sable changes discard %[1]s`", id, err)
}

// Open returns a set to look at. One whose owner has died is sealed first.
func Open(id string) (*Set, error) {
	s, lock, err := openLocked(id)
	if err == nil {
		lock.Close()
	}
	return s, err
}

func openLocked(id string) (s *Set, lock *os.File, err error) {
	if s, err = open(id); err != nil {
		return nil, nil, err
	}
	if lock, err = s.lock(commandLock, true); err == nil {
		err = s.read()
	}
	if err == nil {
		return s, lock, nil
	}
	if _, gone := s.dir.Lstat(headerFile); errors.Is(gone, fs.ErrNotExist) {
		err = ErrSettled
	} else {
		err = unreadable(id, err)
	}
	lock.Close()
	s.Close()
	return nil, nil, err
}

// read fills in the changes. The command lock must be held.
func (s *Set) read() (err error) {
	if err = load(s.dir, changesFile, &s.manifest); errors.Is(err, fs.ErrNotExist) {
		err = s.readView()
	}
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(s.Changes, func(c *Change) bool {
		return c == nil || c.Path == "." || !fs.ValidPath(strings.ToValidUTF8(string(c.Path), "?"))
	}):
		return errDamaged
	case len(s.Changes) == 0 && !s.Running:
		return cmp.Or(s.settle(), ErrSettled)
	}
	return nil
}

func (s *Set) readView() (err error) {
	if s.Running, err = s.isRunning(); err != nil {
		return err
	}
	var base node
	if err = load(s.dir, baselineFile, &base); err == nil && s.Running {
		err = s.compare(&base)
	}
	// The owner may have sealed it meanwhile, and a view that is half removed reads as deletions.
	if _, unsealed := s.dir.Lstat(changesFile); unsealed == nil {
		s.Running, s.manifest = false, manifest{}
		return load(s.dir, changesFile, &s.manifest)
	}
	if err = cmp.Or(load(s.dir, headerFile, &s.header), err); err != nil || s.Running {
		return err
	}
	return s.seal(&base)
}

func (s *Set) lock(name string, wait bool) (*os.File, error) {
	return filelock.Open(s.dir.OpenFile, name, os.O_RDWR|os.O_CREATE, wait)
}

func (s *Set) isRunning() (bool, error) {
	lock, err := s.lock(runningLock, false)
	if errors.Is(err, filelock.ErrLocked) {
		return true, nil
	}
	lock.Close()
	return false, err
}

// openView opens the view. Only when no code runs may it lend permissions.
func (s *Set) openView(lend bool) (*way, error) {
	var need fs.FileMode
	if lend {
		need = 0o500
	}
	if info, err := s.dir.Lstat(filesDir); err == nil && lacks(info, need) {
		_ = s.dir.Chmod(filesDir, 0o700) // the folder's own mode is never applied
	}
	return s.openStored(filesDir, need)
}

// openStored opens a folder of the set's.
func (s *Set) openStored(name string, need fs.FileMode) (*way, error) {
	root, err := s.dir.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	return newWay(root, need), nil
}

// openHost opens the host's folder. Its path held no link when it was checked.
func (s *Set) openHost() (*way, error) {
	dir := string(s.Workspace)
	resolved, err := filepath.EvalSymlinks(dir)
	if err == nil && resolved != dir {
		err = errors.New("its path now leads through a link")
	}
	var root *os.Root
	if err == nil {
		root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return nil, fault.Invalidf("cannot open the workspace %q: %w; put the folder back, or discard the changes", dir, nolink.Bare(err))
	}
	host := newWay(root, 0)
	host.names = map[string]map[string]bool{}
	return host, nil
}

// ViewPath is where the view is, for as long as some of it could not be read.
func (s *Set) ViewPath() string { return filepath.Join(s.dir.Name(), filesDir) }
