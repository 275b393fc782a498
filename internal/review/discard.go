package review

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/fault"
)

// Discard drops a set, even one that cannot be read. It is dropped only if record succeeds.
func Discard(id string, record func(*Report) error) error {
	s, lock, err := openLocked(id)
	if errors.Is(err, ErrSettled) {
		return err
	} else if err != nil {
		if s, lock, err = openDamaged(id); err != nil {
			return fault.Unavailablef("cannot open the changes of %s: %w; check SABLE_HOME and its permissions", id, err)
		}
	}
	defer s.Close()
	defer lock.Close()
	if s.Running {
		return stillRunning(id)
	}
	if err := record(s.report(Discarded, s.Changes)); err != nil {
		return fmt.Errorf("the audit record cannot be written, so nothing was discarded: %w", err)
	}
	if host, err := s.openHost(); err == nil {
		if err := cmp.Or(s.tidy(host), host.close()); err != nil {
			return err
		}
	}
	if err := s.erase(); err != nil {
		return fault.Unavailablef("cannot remove all of %s: %w; remove the rest by hand", s.dir.Name(), err)
	}
	return nil
}

func openDamaged(id string) (s *Set, lock *os.File, err error) {
	store, err := storeDir()
	if err != nil {
		return nil, nil, err
	}
	s = &Set{header: header{Sandboxes: []string{id}}}
	if s.dir, err = os.OpenRoot(filepath.Join(store, id)); err != nil {
		return nil, nil, err
	}
	if lock, err = s.lock(commandLock, true); err == nil {
		s.Running, err = s.isRunning()
	}
	if err != nil {
		lock.Close()
		s.Close()
	}
	return s, lock, err
}
