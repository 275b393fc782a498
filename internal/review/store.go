// Package review keeps what code does to a workspace away from the host's
// folder, until a person applies it.
//
// A Draft notes the folder's state and gives sandboxes a private view of it. When
// it ends, or is found after a crash, the view is compared with those notes and
// sealed into a Set of changes. All that is in a view or a Set is hostile.
// docs/review.md describes the stored format.
package review

import (
	"cmp"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/filelock"
	"github.com/sable/sable/internal/nolink"
	"github.com/sable/sable/internal/state"
)

// version is that of the stored format.
const version = 1

// What the folder of a set holds.
const (
	headerFile   = "set.json"      // a header; without it the folder is debris
	baselineFile = "baseline.json" // a node
	changesFile  = "changes.json"  // a manifest; with it the set is sealed
	loansFile    = "loans.json"    // loans on the host, while they are applied
	runningLock  = "running"       // held by the Draft
	commandLock  = "lock"          // held by whoever else seals, applies or discards
	viewDir      = "view"          // an overlay's layers
	filesDir     = "view/files"    // its upper layer, or the copy
	workDir      = "view/work"
	blobsDir     = "blobs" // N.old and N.new
	trashPrefix  = "trash-"
)

// settledDir, beside the sets, has an empty file for each recent sandbox that
// has nothing left to apply. That is how a repeated apply is told from a mistyped id.
const (
	settledDir = "settled"
	settledFor = 7 * 24 * time.Hour
)

// The kinds of view.
const (
	Overlay = "overlay"
	Copy    = "copy"
)

type header struct {
	Version   int       `json:"version"`
	Sandboxes []string  `json:"sandboxes"` // the first names the set
	Tenant    string    `json:"tenant,omitzero"`
	Workspace Name      `json:"workspace"`
	Created   time.Time `json:"created"`
	View      string    `json:"view"`
	Hide      []Name    `json:"hide,omitzero"`
	Covered   []Name    `json:"covered,omitzero"` // where other mounts lie over the view
	Disk      int64     `json:"disk"`
	Temp      string    `json:"temp"` // the name under which apply makes an entry; the code never learns it
}

type manifest struct {
	Changes []*Change `json:"changes"` // a folder before what it holds
	// Made holds the folders that an apply has set out to make.
	Made []Name `json:"made,omitzero"`
	// Applying says that an apply has begun and not ended.
	Applying bool `json:"applying,omitzero"`
}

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

// ErrSettled means that a sandbox changed nothing, or that all was applied.
var ErrSettled = errors.New("no changes are pending")

func storeDir() (string, error) {
	home, err := state.Home()
	return filepath.Join(home, "changes"), err
}

// IDs lists the sets, and clears away what a crash left of others.
func IDs() (ids []string, err error) {
	store, err := storeDir()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(store)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Unavailablef("cannot list pending changes: %w; check SABLE_HOME and its permissions", err)
	}
	for _, e := range entries {
		if !e.IsDir() || e.Name() == settledDir {
			continue
		}
		if _, err := os.Lstat(filepath.Join(store, e.Name(), headerFile)); !errors.Is(err, fs.ErrNotExist) {
			ids = append(ids, e.Name())
		} else if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > time.Minute { // a new one has no lock yet
			sweep(filepath.Join(store, e.Name()))
		}
	}
	return ids, nil
}

func sweep(path string) {
	dir, err := os.OpenRoot(path)
	if err != nil {
		return
	}
	s := &Set{dir: dir}
	defer s.Close()
	if running, err := s.isRunning(); err == nil && !running {
		_ = s.erase() // the next listing tries again
	}
}

// shortestID keeps a path such as "db" from passing for an id, whose changes discard would drop.
const shortestID = 4

// Resolve returns the id of the set of the sandbox whose id starts with prefix.
func Resolve(prefix string) (string, error) {
	if len(prefix) < shortestID {
		return "", fault.Invalidf("%q is too short for a sandbox's id; give at least %d characters of one that `sable changes ls` lists", prefix, shortestID)
	}
	ids, err := IDs()
	if err != nil {
		return "", err
	}
	matches := func(id string) bool { return strings.HasPrefix(id, prefix) }
	found := slices.DeleteFunc(ids, func(id string) bool {
		if matches(id) {
			return false
		}
		s, err := open(id)
		if err != nil {
			return true
		}
		s.Close()
		return !slices.ContainsFunc(s.Sandboxes, matches)
	})
	switch len(found) {
	case 0:
	case 1:
		return found[0], nil
	default:
		return "", fault.Invalidf("more than one id starts with %q; give more of it", prefix)
	}
	store, _ := storeDir()
	settled, _ := os.ReadDir(filepath.Join(store, settledDir))
	if slices.ContainsFunc(settled, func(e fs.DirEntry) bool { return matches(e.Name()) }) {
		return "", ErrSettled
	}
	return "", fault.Invalidf("no sandbox %q has pending changes; `sable changes ls` lists those that have", prefix)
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
	file, err := s.dir.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := filelock.Lock(file, wait); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (s *Set) isRunning() (bool, error) {
	lock, err := s.lock(runningLock, false)
	if errors.Is(err, filelock.ErrLocked) {
		return true, nil
	}
	lock.Close()
	return false, err
}

// settle removes a set that has nothing left to apply.
func (s *Set) settle() error {
	dir := filepath.Join(filepath.Dir(s.dir.Name()), settledDir)
	// The marks only improve a message.
	_ = os.Mkdir(dir, 0o700)
	marks, _ := os.ReadDir(dir)
	for range min(len(marks), 16) { // a sample keeps up, at one new mark a time
		mark := marks[rand.IntN(len(marks))]
		if info, err := mark.Info(); err == nil && time.Since(info.ModTime()) > settledFor {
			_ = os.Remove(filepath.Join(dir, mark.Name()))
		}
	}
	for _, id := range s.Sandboxes {
		_ = os.WriteFile(filepath.Join(dir, id), nil, 0o600)
	}
	return s.erase()
}

// erase removes a set. The header goes first, since half a view would read as deletions.
func (s *Set) erase() error {
	if err := cmp.Or(remove(s.dir, headerFile), syncFolder(s.dir)); err != nil {
		return err
	}
	entries, err := nolink.List(s.dir)
	for _, e := range entries {
		err = cmp.Or(err, remove(s.dir, e.Name()))
	}
	_ = os.Remove(s.dir.Name()) // where an open folder must stay, a later listing removes it
	return err
}
