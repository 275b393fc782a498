package image

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"

	"github.com/sable/sable/internal/base/lockfile"
)

// collect frees what killed writers left, and layers and roots that no name or
// ref needs. It does nothing while a write is under way.
func (s *Store) collect() error { return s.collectIn("roots", "layers", "tmp") }

// collectIn needs tmp last among kinds, since the others are discarded into it.
func (s *Store) collectIn(kinds ...string) error {
	lock, err := lockfile.TryLock(s.path("lock"))
	if errors.Is(err, lockfile.ErrLocked) || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()

	records, err := s.records()
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, rec := range records {
		needed[s.path("roots", rec.rootID())] = true
		for _, id := range rec.Layers {
			needed[s.path("layers", id)] = true
		}
	}
	var errs []error
	for _, kind := range kinds {
		entries, err := os.ReadDir(s.path(kind))
		errs = append(errs, err)
		for _, e := range entries {
			if !needed[s.path(kind, e.Name())] {
				errs = append(errs, s.discard(kind, e.Name()))
			}
		}
	}
	return errors.Join(errs...)
}

// discard deletes only in tmp, so that a kill leaves nothing half-deleted under
// its name. A root that has a ref stays, and its hard links outlive its layers.
func (s *Store) discard(kind, id string) error {
	switch kind {
	case "tmp":
		return os.RemoveAll(s.path(kind, id))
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
