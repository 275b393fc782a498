// Package undo is the store of what can be undone: SABLE_HOME/undo, with a folder for each sandbox and in it one for each step.
//
// Package journal has the format of a step, and package review puts one back. docs/reference/undo.md describes the bounds.
package undo

import (
	"cmp"
	"os"
	"path/filepath"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/workspace/journal"
)

// The bounds of the whole store.
const (
	DefaultSize = 10 << 30
	KeptFor     = 7 * 24 * time.Hour
)

// What a sandbox's folder holds besides its steps.
const (
	ownerLock   = "lock"    // held while more steps may come
	evictedMark = "evicted" // some steps have gone to keep the bounds
)

// workDir, in a sandbox's folder, is where an undo of its steps keeps what it needs to be finished after a kill.
const workDir = "undoing"

// Journal is the folder to which one sandbox's steps are written. A nil Journal keeps nothing.
type Journal struct {
	root  *os.Root
	lock  *os.File
	limit int64
}

func storeDir() (string, error) {
	home, err := statedir.Home()
	return filepath.Join(home, "undo"), err
}

// Open makes a sandbox's folder, which no sweep removes before Close. size bounds the store, and is DefaultSize if it is 0.
func Open(sandbox string, size int64) (*Journal, error) {
	store, err := storeDir()
	if err != nil {
		return nil, err
	}
	return open(filepath.Join(store, sandbox), cmp.Or(size, DefaultSize), lockfile.Own)
}

// Join is Open for a command that adds a step, perhaps while the sandbox runs. If size is 0, a larger bound than
// the default stays as the last sandbox set it, or the command would evict what it is about to undo.
func Join(id string, size int64) (*Journal, error) {
	store, err := storeDir()
	if err != nil {
		return nil, err
	}
	if size == 0 {
		text, _ := os.ReadFile(filepath.Join(store, tallyFile)) // a new store has none
		size = max(parseTally(text).limit, DefaultSize)
	}
	return open(filepath.Join(store, id), size, func(lock string) (*os.File, error) {
		if held, _ := lockfile.IsHeld(lock); held {
			return nil, nil
		}
		return lockfile.Own(lock)
	})
}

func open(dir string, limit int64, lock func(string) (*os.File, error)) (_ *Journal, err error) {
	j := &Journal{limit: limit}
	if j.lock, err = lock(filepath.Join(dir, ownerLock)); err == nil {
		j.root, err = os.OpenRoot(dir)
	}
	if err != nil {
		j.lock.Close()
		return nil, statedir.Explain(errdefs.Unavailablef("cannot make the folder that keeps originals for undo: %w; set SABLE_HOME to a folder that you can write", err))
	}
	return j, nil
}

// Dir is the folder's path, or "" for a nil Journal.
func (j *Journal) Dir() string {
	if j == nil {
		return ""
	}
	return j.root.Name()
}

// Root is the folder, which is open until Close.
func (j *Journal) Root() *os.Root {
	if j == nil {
		return nil
	}
	return j.root
}

// Limit is the most room that all steps, and so any one, may take.
func (j *Journal) Limit() int64 {
	if j == nil {
		return 0
	}
	return j.limit
}

// Begin starts a step that this process writes. The caller passes what its Close returns to Added.
func (j *Journal) Begin(header journal.Header) *journal.Step {
	if j == nil {
		return nil
	}
	return journal.Begin(j.root, header, j.limit)
}

// Added says that a step of that size has closed. If the store is then past its bounds, the oldest steps go.
// It is safe for concurrent use.
func (j *Journal) Added(bytes int64) {
	if j != nil && bytes > 0 {
		keepBounds(filepath.Dir(j.Dir()), bytes+stepCost, j.limit)
	}
}

// Close removes the folder if it holds no step.
func (j *Journal) Close() error {
	if j == nil {
		return nil
	}
	err := j.root.Close()
	if j.lock != nil {
		lockfile.RemoveWithFolder(j.lock)
		j.lock = nil
	}
	return err
}
