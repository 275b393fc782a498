package packages

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/host/mounts"
)

// LayerRef keeps a package layer's files in place until Release, or until the process ends.
type LayerRef struct {
	ID    string
	Mount mounts.Mount
	kind  Kind
	dir   string
	lock  *os.File
}

// Acquire returns the package layer of key that has the ID, or nil. With no ID it
// returns the one that a sandbox of the back end is most likely to need.
func (s *Store) Acquire(key Key, id, backend string) *LayerRef {
	candidates := slices.DeleteFunc(current(builds(s.keyDir(key))), func(b build) bool { return id != "" && b.id != id || b.isFromOther(key.Source) })
	foreign := func(b build) int {
		if r, _ := b.record(); r.Backend != backend {
			return 1
		}
		return 0
	}
	slices.SortFunc(candidates, func(a, b build) int { return cmp.Or(foreign(a)-foreign(b), b.used.Compare(a.used)) })
	for _, b := range candidates {
		if layer := b.acquire(key); layer != nil {
			return layer
		}
	}
	return nil
}

func (b build) acquire(key Key) *LayerRef {
	lock, err := lockfile.Share(context.Background(), filepath.Join(b.dir, lockFile))
	if err != nil {
		return nil
	}
	_, err = os.Stat(filepath.Join(b.dir, recordFile)) // it may have been removed meanwhile
	top := key.Kind.top(filepath.Join(b.dir, filesFolder))
	info, statErr := os.Lstat(top)
	if err != nil || statErr != nil || !info.IsDir() {
		lock.Close()
		return nil
	}
	return &LayerRef{ID: b.id, kind: key.Kind, dir: b.dir, lock: lock, Mount: mounts.Mount{
		Request: mounts.Request{Host: top, Guest: key.Guest()}, Dir: true, ID: mounts.IdentityOf(info), Sealed: true,
	}}
}

// Use notes that a sandbox has the package layer.
func (l *LayerRef) Use() {
	_ = os.Chtimes(filepath.Join(l.dir, recordFile), time.Time{}, time.Now()) // it only orders candidates and listings
}

// Keep makes a transient package layer permanent, so that it stays until the user removes it.
func (l *LayerRef) Keep() {
	_ = os.Remove(filepath.Join(l.dir, markFile)) // at worst it is installed again
}

// Release gives up the ref. Calling it again is harmless.
func (l *LayerRef) Release() { _ = l.lock.Close() }
