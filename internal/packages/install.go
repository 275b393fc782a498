package packages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/filelock"
	"github.com/sable/sable/internal/storefile"
)

type refreshKey struct{}

// Refreshing has the sandbox that is opened with the context install its layers anew.
func Refreshing(ctx context.Context) context.Context {
	return context.WithValue(ctx, refreshKey{}, true)
}

// IsRefreshing reports whether ctx comes from Refreshing.
func IsRefreshing(ctx context.Context) bool { return ctx.Value(refreshKey{}) != nil }

// Install has fill make the layer that r describes in an empty folder, unless the
// layer exists by its turn and ctx is not Refreshing. waiting is called if
// another has the turn. After a failure the store is as it was.
func (s *Store) Install(ctx context.Context, r Record, waiting func(), fill func(dir string) error) error {
	keyDir := s.keyDir(r.Key)
	unlock, err := lockKey(keyDir)
	if errors.Is(err, filelock.ErrLocked) {
		waiting()
		err = storefile.Await(ctx, func() (err error) {
			unlock, err = lockKey(keyDir)
			return err
		})
	}
	if err != nil {
		return cmp.Or(ctx.Err(), storeError(err))
	}
	defer s.sweep()
	defer unlock()
	if layer := s.Acquire(r.Key, r.ID, ""); layer != nil {
		if layer.Release(); !IsRefreshing(ctx) {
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
	return fault.Unavailablef("cannot store the packages: %w; free some room, or set SABLE_HOME to another folder", err)
}

// lockKey does not wait. unlock leaves nothing of a key that has no layer.
func lockKey(keyDir string) (unlock func(), err error) {
	name := filepath.Join(keyDir, lockFile)
	for {
		if err := os.Mkdir(keyDir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		f, err := storefile.TryLock(name)
		if errors.Is(err, fs.ErrNotExist) { // its last holder has removed it
			continue
		} else if err != nil {
			return nil, err
		}
		return func() {
			_, _ = os.Remove(name), os.Remove(keyDir)
			f.Close()
		}, nil
	}
}
