// Package storefile locks, replaces and flushes the files of the stores in
// SABLE_HOME, which several processes share and any of which may be killed.
package storefile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/sable/sable/internal/filelock"
)

// TryLock creates the file if need be, and takes its exclusive lock or fails with
// filelock.ErrLocked. Closing the file unlocks it.
//
// A lock on a file that its last holder has removed would keep nobody out, so that is fs.ErrNotExist.
func TryLock(path string) (*os.File, error) {
	return open(path, os.O_RDWR|os.O_CREATE, func(f *os.File) error { return filelock.Lock(f, false) })
}

// Lock is TryLock, but waits for as long as ctx allows.
func Lock(ctx context.Context, path string) (f *os.File, err error) {
	err = Await(ctx, func() (err error) {
		f, err = TryLock(path)
		return err
	})
	return f, err
}

// Await calls try until it gives something other than filelock.ErrLocked, or ctx ends.
func Await(ctx context.Context, try func() error) error {
	for {
		if err := try(); !errors.Is(err, filelock.ErrLocked) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Share waits for a lock that others can share, and that keeps TryLock out. It
// creates nothing, and fails with fs.ErrNotExist if the file is gone by then.
func Share(path string) (*os.File, error) { return open(path, os.O_RDONLY, filelock.Share) }

func open(path string, flag int, lock func(*os.File) error) (*os.File, error) {
	f, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	if err = lock(f); err == nil {
		held, _ := f.Stat()
		if named, _ := os.Stat(path); os.SameFile(held, named) {
			return f, nil
		}
		err = fs.ErrNotExist
	}
	f.Close()
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}
