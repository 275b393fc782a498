package packages

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/filelock"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/state"
	"github.com/sable/sable/internal/storefile"
)

// The store is laid out like this, beneath a folder that is named for its format:
//
//	KEY/lock              exclusive while a layer of that key is installed
//	KEY/ID.N/files/       the Nth installation of a layer, of which the last counts
//	KEY/ID.N/lock         shared by the sandboxes that have it
//	KEY/ID.N/transient    there while only scripts have asked for it
//	KEY/ID.N/record.json  written last and removed first; its time is that of the last use
//
// So a folder with no record is either being installed, or what a killed process left.
const (
	storeFolder = "packages/v1"
	recordFile  = "record.json"
	lockFile    = "lock"
	filesFolder = "files"
	markFile    = "transient"
)

// Store is safe for concurrent use, by any number of processes.
type Store struct{ dir string }

// Open returns the store in SABLE_HOME.
func Open() (*Store, error) {
	dir, err := state.Dir(storeFolder)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	return &Store{dir}, err
}

// Existing is Open, but makes no folder.
func Existing() (*Store, error) {
	home, err := state.Home()
	return &Store{filepath.Join(home, storeFolder)}, err
}

// Record describes a layer.
type Record struct {
	ID string `json:"id"`
	Key
	Origin
	Installed []string  `json:"installed"` // as the layer itself has it, each NAME VERSION
	Size      int64     `json:"size"`
	Entries   int64     `json:"entries"` // files, folders and links
	Added     time.Time `json:"added"`
	Used      time.Time `json:"used,omitzero"`
	Transient bool      `json:"transient"` // only scripts have asked for it, so it may have to make room
}

// Origin is what it takes to install a layer again.
type Origin struct {
	Backend    string   `json:"backend"`
	Isolation  string   `json:"isolation"`
	AllowHosts []string `json:"allow_hosts,omitempty"`
	AddHosts   []string `json:"add_hosts,omitempty"`
	Memory     int64    `json:"memory_bytes"`
	Disk       int64    `json:"disk_bytes"`
}

// build is one installation of a layer.
type build struct {
	dir, id string
	number  int
	used    time.Time // zero if it has no record
}

func (s *Store) keyDir(key Key) string { return filepath.Join(s.dir, digest(key)[:idLength]) }

// builds lists those of a key, the last first.
func builds(keyDir string) (found []build) {
	entries, _ := os.ReadDir(keyDir) // what cannot be listed cannot be used
	for _, entry := range entries {
		id, suffix, _ := strings.Cut(entry.Name(), ".")
		if number, err := strconv.Atoi(suffix); err == nil && len(id) == idLength {
			b := build{dir: filepath.Join(keyDir, entry.Name()), id: id, number: number}
			if info, err := os.Stat(filepath.Join(b.dir, recordFile)); err == nil {
				b.used = info.ModTime()
			}
			found = append(found, b)
		}
	}
	slices.SortFunc(found, func(a, b build) int { return b.number - a.number })
	return found
}

// current keeps the last whole build of each layer.
func current(all []build) (kept []build) {
	for _, b := range all {
		if !b.used.IsZero() && !slices.ContainsFunc(kept, func(k build) bool { return k.id == b.id }) {
			kept = append(kept, b)
		}
	}
	return kept
}

func (b build) record() (r Record, err error) {
	data, err := os.ReadFile(filepath.Join(b.dir, recordFile))
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	_, markErr := os.Lstat(filepath.Join(b.dir, markFile))
	r.ID, r.Used, r.Transient = b.id, b.used, markErr == nil
	return r, err
}

// Layer is a lease that keeps a layer's files in place until Release, or until the process ends.
type Layer struct {
	ID    string
	Mount mounts.Mount
	dir   string
	lock  *os.File
}

// Acquire returns the layer of key that has the ID, or nil. With no ID it
// returns the one that a sandbox of the back end is most likely to need.
func (s *Store) Acquire(key Key, id, backend string) *Layer {
	candidates := slices.DeleteFunc(current(builds(s.keyDir(key))), func(b build) bool { return id != "" && b.id != id })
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

func (b build) acquire(key Key) *Layer {
	lock, err := storefile.Share(filepath.Join(b.dir, lockFile))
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
	return &Layer{ID: b.id, dir: b.dir, lock: lock, Mount: mounts.Mount{
		Request: mounts.Request{Host: top, Guest: key.Guest()}, Dir: true, ID: mounts.IdentityOf(info), Sealed: true,
	}}
}

// Use notes that a sandbox has the layer.
func (l *Layer) Use() {
	_ = os.Chtimes(filepath.Join(l.dir, recordFile), time.Time{}, time.Now()) // it only guides guesses and people
}

// Keep has a transient layer stay until it is removed.
func (l *Layer) Keep() {
	_ = os.Remove(filepath.Join(l.dir, markFile)) // at worst it is installed again
}

// Release ends the lease. Calling it again is harmless.
func (l *Layer) Release() { _ = l.lock.Close() }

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

func (s *Store) keyDirs() (dirs []string) {
	entries, _ := os.ReadDir(s.dir) // it need not exist
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(s.dir, entry.Name()))
		}
	}
	return dirs
}

// sweep frees what killed installers left, and replaced builds that no sandbox has any more.
func (s *Store) sweep() {
	for _, keyDir := range s.keyDirs() {
		if all := builds(keyDir); len(all) > 0 && len(all) == len(current(all)) {
			continue
		}
		if unlock, err := lockKey(keyDir); err == nil {
			all := builds(keyDir)
			for _, b := range all {
				if !slices.Contains(current(all), b) {
					_ = remove([]build{b}) // it waits for the next sweep
				}
			}
			unlock()
		}
	}
}

// remove takes all of the builds or, with filelock.ErrLocked, none.
func remove(doomed []build) (err error) {
	var locks []*os.File
	for _, b := range doomed {
		if lock, openErr := os.OpenFile(filepath.Join(b.dir, lockFile), os.O_RDWR, 0); openErr == nil {
			locks, err = append(locks, lock), cmp.Or(err, filelock.Lock(lock, false))
		}
	}
	for _, b := range slices.Backward(doomed) { // so that an earlier one never comes to count again
		if err == nil {
			err = os.RemoveAll(filepath.Join(b.dir, recordFile))
		}
	}
	for _, lock := range locks {
		lock.Close()
	}
	for _, b := range doomed {
		if err == nil {
			err = os.RemoveAll(b.dir)
		}
	}
	return err
}

// List returns the layers, oldest first. One whose record is damaged has only its ID, by which it can be removed.
func (s *Store) List() []Record {
	records := []Record{}
	for _, keyDir := range s.keyDirs() {
		for _, b := range current(builds(keyDir)) {
			if r, err := b.record(); !errors.Is(err, fs.ErrNotExist) {
				records = append(records, r)
			}
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Or(a.Added.Compare(b.Added), cmp.Compare(a.ID, b.ID)) })
	return records
}

// Remove frees a layer, unless a sandbox has it.
func (s *Store) Remove(id string) error {
	defer s.sweep()
	for _, keyDir := range s.keyDirs() {
		err := remove(slices.DeleteFunc(builds(keyDir), func(b build) bool { return b.id != id || b.used.IsZero() }))
		if errors.Is(err, filelock.ErrLocked) {
			return fault.Invalidf("layer %s is in use by a sandbox; end the sandbox first", Short(id))
		} else if err != nil {
			return fault.Unavailablef("cannot remove layer %s: %w; check the permissions in SABLE_HOME", Short(id), err)
		}
	}
	return nil
}

// Short is as much of an ID as people see.
func Short(id string) string { return id[:min(len(id), 12)] }
