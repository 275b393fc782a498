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
