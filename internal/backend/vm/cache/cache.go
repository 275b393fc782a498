// Package cache keeps the files that are made for VMs and can be made again.
//
// A file is written under another name and renamed, so whatever has its name is
// whole. The name holds the version of its format. A VM that has a file open
// keeps it, even if it is replaced or removed.
package cache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
)

// unused is how long a file in a Folder outlives its last use.
const unused = 30 * 24 * time.Hour

// HostDisks is the kind of the disks that are made of the host image and of Python environments.
const HostDisks = "disks"

// Folder returns the one in SABLE_HOME for a kind of file.
func Folder(kind string) (string, error) { return statedir.Dir(filepath.Join("vm", kind)) }

// Name makes a file's name of all that decides its content.
func Name(prefix string, inputs ...any) string {
	return fmt.Sprintf("%s-%.12x", prefix, sha256.Sum256(fmt.Appendf(nil, "%#v", inputs)))
}

// Ensure has build fill the file at path, unless it exists and is fresh, which
// may be nil. Of several callers, one builds while the others wait. Anyone who
// can reach the file may read it.
func Ensure(ctx context.Context, path string, fresh func(*os.File) bool, build func(*os.File) error) error {
	if usable(path, fresh) {
		return nil
	}
	lock, err := lockfile.Lock(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if usable(path, fresh) {
		return nil
	}
	part, err := os.OpenFile(path+".part", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer part.Close()
	if err = build(part); err == nil {
		err = errors.Join(part.Chmod(0o644), part.Sync())
	}
	if err != nil {
		return errors.Join(err, os.Remove(part.Name()))
	}
	return os.Rename(part.Name(), path)
}

func usable(path string, fresh func(*os.File) bool) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	if fresh != nil && !fresh(f) {
		return false
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // at worst it is built again
	return true
}

// Prune removes from a Folder what has not been used for a month, and what killed builders left.
func Prune(dir string) { _ = remove(dir, unused) } // the next build tries again

// Empty removes all from a Folder but what is being built.
func Empty(dir string) error { return remove(dir, 0) }

// remove leaves the locks, which are empty and which others may be waiting for.
func remove(dir string, age time.Duration) error {
	entries, err := os.ReadDir(dir)
	errs := []error{err}
	for _, entry := range entries {
		name, isLock := strings.CutSuffix(filepath.Join(dir, entry.Name()), ".lock")
		if !isLock {
			continue
		}
		lock, err := lockfile.TryLock(name + ".lock")
		if err != nil {
			continue
		}
		errs = append(errs, os.RemoveAll(name+".part"))
		if info, err := os.Stat(name); err == nil && (age == 0 || time.Since(info.ModTime()) > age) {
			errs = append(errs, os.Remove(name))
		}
		lock.Close()
	}
	return errors.Join(errs...)
}
