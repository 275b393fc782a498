// Package filelock keeps other processes from a file for as long as it is open.
package filelock

import (
	"errors"
	"os"
)

// ErrLocked means that the lock is taken.
var ErrLocked = errors.New("another process holds the lock")

// Lock takes f's exclusive lock. Unless it is to wait, it may fail with ErrLocked.
func Lock(f *os.File, wait bool) error { return flock(f, true, wait) }

// Share waits for a lock on f that others can share, and that keeps Lock out.
func Share(f *os.File) error { return flock(f, false, true) }

// Open opens a file with open, which is os.OpenFile or an os.Root's, and has it locked as Lock does.
// A file that flag creates is private.
func Open(open func(string, int, os.FileMode) (*os.File, error), name string, flag int, wait bool) (*os.File, error) {
	f, err := open(name, flag, 0o600)
	if err != nil {
		return nil, err
	}
	if err := Lock(f, wait); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
