package review

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/base/errdefs"
)

// Discard drops a set, even one that cannot be read. It is dropped only if record succeeds.
func Discard(id string, record func(*Report) error) error {
	s, err := openLocked(id)
	if errors.Is(err, ErrSettled) {
		return err
	} else if err != nil {
		if s, err = openDamaged(id); err != nil {
			return errdefs.Unavailablef("cannot open the changes of %s: %w; check SABLE_HOME and its permissions", id, err)
		}
	}
	defer s.Close()
	if s.Running {
		return stillRunning(id)
	}
	report := s.report(Discarded, s.Changes)
	if err := record(report); err != nil {
		return fmt.Errorf("the audit record cannot be written, so nothing was discarded: %w", err)
	}
	if a, err := s.newApplier(nil); err == nil { // else the folder or the set is damaged, and there is nothing to tidy
		report.Kept, err = a.abandon()
		a.close()
		if err != nil {
			return fmt.Errorf("cannot clear away what an interrupted apply left, so nothing was discarded: %w; mend that and try again", err)
		}
	}
	if err := s.erase(); err != nil {
		return errdefs.Unavailablef("cannot remove all of %s: %w; remove the rest by hand", s.dir.Name(), err)
	}
	return nil
}

func openDamaged(id string) (s *Set, err error) {
	store, err := storeDir()
	if err != nil {
		return nil, err
	}
	s = &Set{id: id, header: header{Sandboxes: []string{id}}}
	if s.dir, err = os.OpenRoot(filepath.Join(store, id)); err != nil {
		return nil, err
	}
	if s.command, err = lockCommand(s.dir.Name()); err == nil {
		s.Running, err = s.isRunning()
	}
	if err != nil {
		s.Close()
	}
	return s, err
}
