package undo

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/workspace/journal"
)

// Sandbox is what the store has of one sandbox, or of one undo.
type Sandbox struct {
	ID      string
	Steps   []Step // the oldest first
	Running bool   // more steps may come
	Evicted bool   // earlier steps have gone to keep the bounds

	dir       string
	tenant    string   // the tenant, unless that is this user
	leftovers []string // what is no step, nor will become one
}

// Step is a folder in the format of package journal.
type Step struct {
	Dir   string
	Began time.Time
	Bytes int64
	Open  bool // it is still being written
}

// List returns the sandboxes that have steps, and clears away what is too old.
func List() ([]*Sandbox, error) {
	store, err := storeDir()
	if err != nil {
		return nil, err
	}
	all, err := list(store)
	if err != nil {
		return nil, errdefs.Unavailablef("cannot list what can be undone: %w; check SABLE_HOME and its permissions", err)
	}
	evict(all, func(_ *Sandbox, step Step, _ bool) bool { return step.tooOld() })
	return slices.DeleteFunc(all, func(s *Sandbox) bool { return len(s.Steps) == 0 }), nil
}

func list(store string) (all []*Sandbox, err error) {
	entries, err := os.ReadDir(store)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if e.IsDir() {
			all = append(all, read(filepath.Join(store, e.Name())))
		}
	}
	return all, err
}

// Of returns what the store has of the sandbox with that whole id, which may be nothing.
func Of(id string) (*Sandbox, error) {
	store, err := storeDir()
	if err != nil {
		return nil, err
	}
	return read(filepath.Join(store, id)), nil
}

func read(dir string) *Sandbox {
	s := &Sandbox{ID: filepath.Base(dir), dir: dir}
	entries, _ := os.ReadDir(dir)                                 // a sweep may have removed it
	s.Running, _ = lockfile.IsHeld(filepath.Join(dir, ownerLock)) // most have no lock
	for _, e := range entries {
		began, err := strconv.ParseInt(e.Name(), 10, 64)
		switch {
		case e.Name() == evictedMark:
			s.Evicted = true
		case e.Name() == ownerLock, e.Name() == workDir:
		case err != nil || !e.IsDir():
			s.leftovers = append(s.leftovers, e.Name())
		default:
			s.readStep(Step{Dir: filepath.Join(dir, e.Name()), Began: time.Unix(0, began).UTC()})
		}
	}
	slices.SortFunc(s.Steps, func(a, b Step) int { return a.Began.Compare(b.Began) })
	return s
}

func (s *Sandbox) readStep(step Step) {
	log, err := journal.OpenLog(step.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		if !s.Running { // else its first line may be about to come
			s.leftovers = append(s.leftovers, filepath.Base(step.Dir))
		}
		return
	}
	if err == nil {
		if len(s.Steps) == 0 {
			if h, err := log.Read(nil); err == nil && !journal.IsLocal(h.Tenant) {
				s.tenant = h.Tenant
			}
		}
		log.Close()
		step.Open, step.Bytes = log.Writing, log.Bytes
	}
	if step.Bytes == 0 {
		files, _ := os.ReadDir(step.Dir) // what cannot be listed cannot be counted
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				step.Bytes += info.Size()
			}
		}
	}
	s.Steps = append(s.Steps, step)
}

// WorkDir is the folder for an undo of the sandbox's steps, which goes when the last of them does.
func (s *Sandbox) WorkDir() string { return filepath.Join(s.dir, workDir) }

// Bytes is the room that the sandbox's steps take.
func (s *Sandbox) Bytes() (bytes int64) {
	for _, step := range s.Steps {
		bytes += step.Bytes
	}
	return bytes
}

// HasOriginals reports whether a step has kept the content of a file that it destroyed.
func (s *Sandbox) HasOriginals() bool {
	return slices.ContainsFunc(s.Steps, func(step Step) bool {
		files, _ := os.ReadDir(step.Dir) // it may have been evicted
		return len(files) > 1
	})
}

// Discard drops all the steps that are closed.
func (s *Sandbox) Discard() (err error) {
	for _, step := range slices.Clone(s.Steps) {
		if !step.Open {
			err = cmp.Or(err, s.remove(step))
		}
	}
	s.tidy()
	if err != nil {
		return errdefs.Unavailablef("cannot remove all of %s: %w; remove the rest by hand", s.dir, err)
	}
	return nil
}
