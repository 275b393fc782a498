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
