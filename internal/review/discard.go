package review

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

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

// lendOn lets a way through the host's folder write where the owner has made it
// read-only, as the code did. Each loan is noted first, for tidy.
func (s *Set) lendOn(host *way) error {
	if err := host.Back(); err != nil {
		return err
	}
	host.need, host.note = 0o700, func(all []loan) error { return save(s.dir, loansFile, all) }
	return nil
}

// tidy undoes what only an interrupted apply leaves in the host's folder: lent
// permissions, and one entry under the temporary name.
func (s *Set) tidy(host *way) error {
	if !s.Applying {
		return nil
	}
	var lent []loan
	if err := load(s.dir, loansFile, &lent); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return unreadable(s.ID(), err)
	}
	for _, l := range slices.Backward(lent) {
		if at, err := host.find(l.Path); err == nil && at.info != nil && at.info.Mode() == l.Mode|0o700 {
			_ = at.dir.Chmod(at.name, l.Mode) // as it worked before
		}
	}
	if err := s.lendOn(host); err != nil {
		return err
	}
	for _, c := range s.Changes {
		if dir, err := host.To(path.Dir(string(c.Path))); err == nil && c.New != nil {
			_ = dir.Remove(s.Temp) // most folders have none
		}
	}
	err := host.Back()
	host.need, host.note = 0, nil
	return err
}
