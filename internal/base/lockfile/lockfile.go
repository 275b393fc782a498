// Package lockfile locks, replaces and flushes the files of the stores in
// SABLE_HOME, which several processes share and any of which may be killed.
//
// A locked file means that its owner lives: the system drops a lock when its
// holder dies, whatever becomes of the process id. An owner calls Own before it
// makes anything. A sweeper finds the files that nobody holds, with Abandoned or
// TryLock, and cleans up after their owners. Both end with Remove, or with Close
// to leave the file for a later sweep.
//
// A file exists for a moment before it is locked, so a sweeper may take a new one
// for abandoned. Two rules make that harmless: only the holder of a file's lock
// removes the file, and a lock counts only if the file still has its name once it
// is locked. An owner whose file was swept away creates it again.
package lockfile

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/base/retry"
)

// ErrLocked means that the lock is taken.
var ErrLocked = errors.New("another process holds the lock")

// TryLock creates the file if need be, and takes its exclusive lock or fails with ErrLocked.
// It fails with fs.ErrNotExist if the folder is missing, or if the file's last holder has just removed it.
func TryLock(path string) (*os.File, error) { return open(path, os.O_RDWR|os.O_CREATE, true) }

// Lock creates the file and its folder if need be, and waits for its exclusive lock for as long as ctx allows.
func Lock(ctx context.Context, path string) (*os.File, error) {
	return LockNotify(ctx, path, func() {})
}

// LockNotify is Lock, and calls waiting once if another holds the lock.
func LockNotify(ctx context.Context, path string, waiting func()) (*os.File, error) {
	waiting = sync.OnceFunc(waiting)
	return await(ctx, func() (*os.File, error) {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		f, err := TryLock(path)
		if errors.Is(err, ErrLocked) {
			waiting()
		} else if errors.Is(err, fs.ErrNotExist) { // its last holder has removed it, so the next try creates it again
			err = ErrLocked
		}
		return f, err
	})
}

// await calls try until it gives something other than ErrLocked, or ctx ends.
func await(ctx context.Context, try func() (*os.File, error)) (f *os.File, err error) {
	locked := func(err error) bool { return errors.Is(err, ErrLocked) }
	err = retry.Policy{First: 20 * time.Millisecond}.While(ctx, locked, func() (err error) {
		f, err = try()
		return err
	})
	if locked(err) {
		return nil, ctx.Err()
	}
	return f, err
}

// Own is Lock for a name that is the caller's alone, which only a passing sweeper can hold.
func Own(path string) (*os.File, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	f, err := Lock(ctx, path)
	if errors.Is(err, context.DeadlineExceeded) {
		err = &fs.PathError{Op: "lock", Path: path, Err: ErrLocked}
	}
	return f, err
}

// Share waits, for as long as ctx allows, for a lock that others can share and that keeps exclusive ones out.
// It creates nothing, and fails with fs.ErrNotExist if the file is gone by then.
func Share(ctx context.Context, path string) (*os.File, error) {
	return await(ctx, func() (*os.File, error) { return open(path, os.O_RDONLY, false) })
}

// IsHeld reports whether anyone holds the exclusive lock of a file that exists.
func IsHeld(path string) (bool, error) {
	f, err := open(path, os.O_RDONLY, false)
	if errors.Is(err, ErrLocked) {
		return true, nil
	}
	f.Close()
	return false, err
}

// Abandoned yields each file in dir that nobody holds and whose name starts with
// prefix, with the rest of that name. The file is locked for one turn of the loop.
func Abandoned(dir, prefix string) iter.Seq2[string, *os.File] {
	return func(yield func(string, *os.File) bool) {
		entries, _ := os.ReadDir(dir) // what is missed waits for the next sweep
		for _, entry := range entries {
			name, ok := strings.CutPrefix(entry.Name(), prefix)
			path := filepath.Join(dir, entry.Name())
			if !ok || heldOpen(path) {
				continue
			}
			f, err := open(path, os.O_RDWR, true)
			if err != nil {
				continue
			}
			more := yield(name, f)
			f.Close()
			if !more {
				return
			}
		}
	}
}

// Remove removes a file whose exclusive lock the caller holds, and closes it.
func Remove(f *os.File) error {
	if runtime.GOOS == "windows" {
		// Windows removes no file that is open, so this cannot take the file from its next holder.
		f.Close()
	}
	defer f.Close()
	return os.Remove(f.Name())
}

// RemoveWithFolder is Remove for a file that stands for the folder that it is in.
// The folder stays if it holds anything else, such as the file of a new owner.
func RemoveWithFolder(f *os.File) {
	_ = Remove(f) // whatever stays is found by the next sweep
	_ = os.Remove(filepath.Dir(f.Name()))
}

// TryLockFile is TryLock for a file that is open.
func TryLockFile(f *os.File) error { return lock(f, true) }

// lock does not wait. It fails with fs.ErrNotExist if f no longer has its name.
func lock(f *os.File, exclusive bool) error {
	if err := flock(f, exclusive); err != nil {
		return err
	}
	held, _ := f.Stat()
	named, _ := os.Stat(f.Name())
	if !os.SameFile(held, named) {
		return fs.ErrNotExist
	}
	return nil
}

func open(path string, flag int, exclusive bool) (*os.File, error) {
	f, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lock(f, exclusive); err != nil {
		f.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return f, nil
}
