package packages

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
)

// Remove frees a package layer, unless a sandbox has it.
func (s *Store) Remove(id string) error {
	defer s.sweep()
	for _, keyDir := range s.keyDirs() {
		err := remove(slices.DeleteFunc(builds(keyDir), func(b build) bool { return b.id != id || b.used.IsZero() }))
		if errors.Is(err, lockfile.ErrLocked) {
			return errdefs.Invalidf("layer %s is in use by a sandbox; end the sandbox first", Short(id))
		} else if err != nil {
			return errdefs.Unavailablef("cannot remove layer %s: %w; check the permissions in SABLE_HOME", Short(id), err)
		}
	}
	return nil
}

// remove takes all of the builds or, with lockfile.ErrLocked, none.
func remove(unwanted []build) (err error) {
	var locks []*os.File
	for _, b := range unwanted {
		if lock, openErr := os.OpenFile(filepath.Join(b.dir, lockFile), os.O_RDWR, 0); openErr == nil {
			locks = append(locks, lock)
			if lockErr := lockfile.TryLockFile(lock); !errors.Is(lockErr, os.ErrNotExist) { // or another has removed it
				err = cmp.Or(err, lockErr)
			}
		}
	}
	for _, b := range slices.Backward(unwanted) { // so that an earlier one is never used again
		if err == nil {
			err = os.RemoveAll(filepath.Join(b.dir, recordFile))
		}
	}
	for _, lock := range locks {
		lock.Close()
	}
	for _, b := range unwanted {
		if err == nil {
			err = os.RemoveAll(b.dir)
		}
	}
	return err
}

// sweep frees what killed installers left, and replaced builds that no sandbox has any more.
func (s *Store) sweep() {
	for _, keyDir := range s.keyDirs() {
		if all := builds(keyDir); len(all) > 0 && len(all) == len(current(all)) {
			continue
		}
		if lock, err := lockfile.TryLock(filepath.Join(keyDir, lockFile)); err == nil {
			all := builds(keyDir)
			for _, b := range all {
				if !slices.Contains(current(all), b) {
					_ = remove([]build{b}) // it waits for the next sweep
				}
			}
			lockfile.RemoveWithFolder(lock)
		}
	}
}

// Whoever writes scripts can ask for any number of sets, so their package layers have a
// bound between them. These are variables so that tests can lower them.
var (
	maxTransient           = 200
	maxTransientSize int64 = 10 << 30
)

// entryCost is about what an empty file takes on a disk.
const entryCost = 4096

// trim frees the transient package layers that are beyond the bound, the longest unused
// first. It spares the one that was just installed, and those that sandboxes have.
func (s *Store) trim(spared string) {
	records := slices.DeleteFunc(s.List(), func(r Record) bool { return !r.Transient })
	slices.SortFunc(records, func(a, b Record) int { return b.Used.Compare(a.Used) })
	var size int64
	for i, r := range records {
		size += r.Size + r.Entries*entryCost
		if r.ID != spared && (i >= maxTransient || size > maxTransientSize) {
			_ = s.Remove(r.ID) // one that is in use waits for the next
		}
	}
}
