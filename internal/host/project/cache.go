package project

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// Each cache is a folder of cacheStore in SABLE_HOME:
//
//	lock         shared by its sandboxes, and exclusive to whoever removes it. Its time is that of the last use
//	record.json  what it is for, and its size
//	files/       what the sandboxes see
const (
	cacheStore  = "caches-1"
	lockName    = "lock"
	recordName  = "record.json"
	filesName   = "files"
	maxCacheAge = 30 * 24 * time.Hour
	// A cache is measured again after this long, or once its disk has lost remeasureAfter while a sandbox had it.
	measureEvery   = 24 * time.Hour
	remeasureAfter = 256 << 20
)

// maxCacheBytes bounds all caches together. It is a variable so that tests can lower it.
var maxCacheBytes int64 = 30 << 30

// CacheFolder is where a sandbox has its project's cache, beneath its home folder. Most tools keep theirs there unasked.
const CacheFolder = "/.cache"

// CacheInfo describes a cache.
type CacheInfo struct {
	ID       string        `json:"id"`
	Project  protocol.Text `json:"project"`
	Tenant   string        `json:"tenant,omitempty"`
	Image    string        `json:"image"`
	Size     int64         `json:"size_bytes"`
	Measured time.Time     `json:"measured_at"`
	Used     time.Time     `json:"used_at,omitzero"`
}

// Cache keeps one project's cache in place until Release.
type Cache struct {
	Mount mounts.Mount
	info  CacheInfo
	dir   string
	lock  *os.File
	free  int64 // on its disk, when it was opened
}

// OpenCache returns the cache of a project, a tenant and an image, and makes it if need be.
// A folder that takes another's place gets a new one.
func OpenCache(ctx context.Context, workspace mounts.Mount, tenant, image string) (*Cache, error) {
	store, err := statedir.Dir(cacheStore)
	if err == nil {
		store, err = filepath.EvalSymlinks(store)
	}
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %q %q", workspace.Host, workspace.ID.Ino, tenant, image))
	c := &Cache{info: CacheInfo{ID: hex.EncodeToString(sum[:16]), Project: protocol.Text(workspace.Host), Tenant: tenant, Image: image}}
	c.dir = filepath.Join(store, c.info.ID)
	if old := readCache(c.dir); exists(c.dir) && time.Since(old.Measured) > measureEvery { // its last sandboxes may have been killed
		c.measure()
		trimCaches(store)
	}
	if err := c.open(ctx); err != nil {
		return nil, statedir.Explain(errdefs.Unavailablef("cannot open the project's cache: %w; check the permissions in SABLE_HOME", err))
	}
	return c, nil
}

func (c *Cache) open(ctx context.Context) (err error) {
	lock, files := filepath.Join(c.dir, lockName), filepath.Join(c.dir, filesName)
	for try := 0; c.lock == nil; try++ { // another process may be removing it
		if err = os.MkdirAll(c.dir, 0o700); err == nil {
			err = os.WriteFile(lock, nil, 0o600)
		}
		if err == nil {
			c.lock, err = lockfile.Share(ctx, lock)
		}
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || try == 5) {
			return err
		}
	}
	if !exists(filepath.Join(c.dir, recordName)) {
		c.measure()
	}
	var info fs.FileInfo
	if err = os.MkdirAll(files, 0o700); err == nil {
		err = os.Chmod(files, 0o700) // code may have closed it
	}
	if err == nil {
		info, err = os.Lstat(files)
	}
	if err != nil {
		return errors.Join(err, c.lock.Close())
	}
	space, _ := statedir.SpaceOf(files) // if unknown, it is measured by age alone
	c.free = space.Free
	c.Mount = mounts.Mount{Request: mounts.Request{Host: files, Guest: protocol.Home + CacheFolder, Writable: true}, Dir: true, Own: true, ID: mounts.IdentityOf(info)}
	return nil
}

// Release gives the cache up, and removes those that are past the bounds. It does nothing on nil, or a second time.
func (c *Cache) Release() {
	if c == nil || c.lock == nil {
		return
	}
	if space, err := statedir.SpaceOf(c.dir); err == nil && c.free-space.Free > remeasureAfter {
		c.measure()
	}
	_ = os.Chtimes(c.lock.Name(), time.Time{}, time.Now()) // else it counts as unused since it was opened
	c.lock.Close()
	c.lock = nil
	trimCaches(filepath.Dir(c.dir))
}

// measure records the cache's size. It follows no link out of it. What cannot be read counts as past every bound.
func (c *Cache) measure() {
	const block = 4096
	c.info.Size, c.info.Measured = 0, time.Now().UTC()
	if root, err := os.OpenRoot(filepath.Join(c.dir, filesName)); err == nil {
		defer root.Close()
		_ = fs.WalkDir(root.FS(), ".", func(_ string, e fs.DirEntry, err error) error { // it returns only SkipAll
			var info fs.FileInfo
			if err == nil {
				info, err = e.Info()
			}
			if err == nil {
				c.info.Size += min(info.Size(), maxCacheBytes) + block
			} else if !errors.Is(err, fs.ErrNotExist) {
				c.info.Size = maxCacheBytes + 1
			}
			if c.info.Size > maxCacheBytes {
				return fs.SkipAll
			}
			return nil
		})
	}
	data, _ := json.Marshal(c.info)                                 // its types cannot fail
	_ = os.WriteFile(filepath.Join(c.dir, recordName), data, 0o600) // a cache with a bad record is measured at its next use
}

func readCache(dir string) (info CacheInfo) {
	data, _ := os.ReadFile(filepath.Join(dir, recordName))
	_ = json.Unmarshal(data, &info) // see measure
	info.ID = filepath.Base(dir)
	if lock, err := os.Stat(filepath.Join(dir, lockName)); err == nil {
		info.Used = lock.ModTime().UTC()
	}
	return info
}

func listCaches(store string) []CacheInfo {
	all := []CacheInfo{}
	entries, _ := os.ReadDir(store) // there may be none yet
	for _, e := range entries {
		all = append(all, readCache(filepath.Join(store, e.Name())))
	}
	slices.SortFunc(all, func(a, b CacheInfo) int { return b.Used.Compare(a.Used) })
	return all
}

// trimCaches removes those that are too old, or that do not fit beside those used since. One that is in use waits for the next time.
func trimCaches(store string) {
	var kept int64
	for _, info := range listCaches(store) {
		stays := time.Since(info.Used) <= maxCacheAge && kept+info.Size <= maxCacheBytes
		if stays || removeCache(store, info.ID) != nil {
			kept += info.Size
		}
	}
}

func removeCache(store, id string) error {
	root, err := os.OpenRoot(filepath.Join(store, id))
	if err != nil {
		return err
	}
	defer root.Close()
	lock, err := lockfile.TryLock(filepath.Join(store, id, lockName))
	if err != nil {
		return err
	}
	if err := errors.Join(cleanup.RemoveTree(root, filesName), cleanup.RemoveTree(root, recordName)); err != nil {
		return errors.Join(err, lock.Close())
	}
	lockfile.RemoveWithFolder(lock)
	return nil
}

// Caches measures and lists the caches, the last used first.
func Caches() ([]CacheInfo, error) {
	home, err := statedir.Home()
	if err != nil {
		return nil, err
	}
	all := listCaches(filepath.Join(home, cacheStore))
	for i, info := range all {
		c := &Cache{info: info, dir: filepath.Join(home, cacheStore, info.ID)}
		c.measure()
		all[i] = c.info
	}
	return all, nil
}

// RemoveCaches removes the cache that has that ID, or all those of the project at that path, unless a sandbox has one.
func RemoveCaches(name string) error {
	home, err := statedir.Home()
	if err != nil {
		return err
	}
	folder, _ := filepath.Abs(name)
	real, _ := filepath.EvalSymlinks(folder) // the project may be gone
	store := filepath.Join(home, cacheStore)
	named := slices.DeleteFunc(listCaches(store), func(c CacheInfo) bool {
		return c.ID != name && (c.Project == "" || string(c.Project) != folder && string(c.Project) != real)
	})
	if len(named) == 0 {
		return errdefs.Invalidf("there is no cache of %q; name a project's folder or an ID, as `sable cache ls` shows them", name)
	}
	for _, c := range named {
		if err := removeCache(store, c.ID); errors.Is(err, lockfile.ErrLocked) {
			return errdefs.Invalidf("the cache of %q is in use by a sandbox; end the sandbox first", name)
		} else if err != nil {
			return errdefs.Unavailablef("cannot remove the cache of %q: %w; check the permissions in SABLE_HOME", name, err)
		}
	}
	return nil
}
