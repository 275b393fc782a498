package image

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/lockfile"
)

// collect frees what killed writers left, and the parts that no name, ref or
// running build needs. It does nothing while a write is under way.
func (s *Store) collect() error { return s.collectIn("roots", "lowers", "layers", "configs", "tmp") }

// Collect is for a caller that knows of a writer which was killed, or whose work was refused.
func (s *Store) Collect() error { return s.collect() }

// collectIn needs roots first among kinds, since those that stay keep their layers, and
// tmp last, since the others are discarded into it.
func (s *Store) collectIn(kinds ...string) error {
	lock, err := lockfile.TryLock(s.path("lock"))
	if errors.Is(err, lockfile.ErrLocked) || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()

	builds, err := s.running()
	if err != nil {
		return err
	}
	records, err := s.records()
	if err != nil {
		return err
	}
	records, ofSteps := s.trimCaches(records, builds)
	needed := map[string]bool{}
	var stacks [][]string
	for _, rec := range records {
		stacks = append(stacks, rec.Layers)
		needed[s.path("roots", rec.rootID())] = true
		needed[s.path("configs", rec.ConfigID)] = true
		for _, folder := range rec.layerFolders() {
			needed[s.path("layers", folder)] = true
		}
	}
	for _, id := range slices.AppendSeq(ofSteps, maps.Keys(builds.layers)) {
		needed[s.path("layers", layerFolder(id))] = true
	}
	lowers, locks := s.neededLowers(stacks, builds)
	for _, lock := range locks {
		defer lock.Close()
	}
	for _, id := range lowers {
		needed[s.path("lowers", id)] = true
	}
	var errs []error
	for _, kind := range kinds {
		entries, err := os.ReadDir(s.path(kind))
		errs = append(errs, err)
		if kind == "lowers" {
			s.sortTopFirst(entries)
		}
		for _, e := range entries {
			if needed[s.path(kind, e.Name())] || kind == "tmp" && builds.usesTemp(e.Name()) {
				continue
			}
			errs = append(errs, s.discard(kind, e.Name()))
			if kind == "roots" {
				layers, _ := os.ReadFile(s.path(kind, e.Name(), "layers")) // there is none if it went, or is of format 1
				for folder := range strings.FieldsSeq(string(layers)) {
					needed[s.path("layers", folder)] = true
				}
			}
		}
	}
	return errors.Join(errs...)
}

// discard deletes only in tmp, so that a kill leaves nothing half-deleted under
// its name. A root that has a ref stays.
func (s *Store) discard(kind, id string) error {
	switch kind {
	case "tmp":
		return removeAll(s.path(kind, id))
	case "roots":
		lock, err := lockfile.TryLock(s.rootLock(id))
		if errors.Is(err, lockfile.ErrLocked) {
			return nil
		} else if err == nil {
			defer lock.Close()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Rename(s.path(kind, id), s.path("tmp", rand.Text()))
}
