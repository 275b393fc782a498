package packages

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
)

type refreshKey struct{}

// Refreshing has the sandbox that is opened with the context install its package layers anew.
func Refreshing(ctx context.Context) context.Context {
	return context.WithValue(ctx, refreshKey{}, true)
}

// IsRefreshing reports whether ctx comes from Refreshing.
func IsRefreshing(ctx context.Context) bool { return ctx.Value(refreshKey{}) != nil }

// Install has fill make the package layer that r describes in an empty folder, unless it exists
// once the key's lock is taken and ctx is not Refreshing. waiting is called if
// another holds that lock. After a failure the store is as it was.
func (s *Store) Install(ctx context.Context, r Record, waiting func(), fill func(dir string) error) error {
	keyDir := s.keyDir(r.Key)
	lock, err := lockfile.LockNotify(ctx, filepath.Join(keyDir, lockFile), waiting)
	if err != nil {
		return cmp.Or(ctx.Err(), storeError(err))
	}
	defer s.sweep()
	defer lockfile.RemoveWithFolder(lock) // so that nothing is left of a key that has no package layer
	if layer := s.Acquire(r.Key, r.ID, ""); layer != nil {
		layer.Release()
		if !IsRefreshing(ctx) {
			return nil
		}
	}
	number := 1
	if all := builds(keyDir); len(all) > 0 {
		number += all[0].number
	}
	dir := filepath.Join(keyDir, fmt.Sprint(r.ID, ".", number))
	files := filepath.Join(dir, filesFolder)
	if err = storeError(os.MkdirAll(files, 0o700)); err == nil {
		err = fill(files)
	}
	if err == nil {
		err = commit(dir, r)
	}
	if err != nil {
		_ = os.RemoveAll(dir) // or the next sweep does
	} else if r.Transient {
		s.trim(r.ID)
	}
	return err
}

func storeError(err error) error {
	if err == nil {
		return nil
	}
	return errdefs.Unavailablef("cannot store the packages: %w; free some room, or set SABLE_HOME to another folder", err)
}
