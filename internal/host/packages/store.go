package packages

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/statedir"
)

// The store is laid out like this, beneath a folder that is named for its format:
//
//	KEY/lock              exclusive while a layer of that key is installed
//	KEY/ID.N/files/       the Nth installation of a layer, of which the last is used
//	KEY/ID.N/lock         shared by the sandboxes that have it
//	KEY/ID.N/transient    there while only scripts have asked for it
//	KEY/ID.N/scripts-run  there if npm is known to have run the install scripts that it was to
//	KEY/ID.N/record.json  written last and removed first; its time is that of the last use
//
// So a folder with no record is either being installed, or what a killed process left.
const (
	storeFolder = "packages/v1"
	recordFile  = "record.json"
	lockFile    = "lock"
	filesFolder = "files"
	markFile    = "transient"
	scriptsFile = "scripts-run"
)

// Store is safe for concurrent use, by any number of processes.
type Store struct{ dir string }

// Open returns the store in SABLE_HOME.
func Open() (*Store, error) {
	dir, err := statedir.Dir(storeFolder)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	return &Store{dir}, err
}

// Existing is Open, but makes no folder.
func Existing() (*Store, error) {
	home, err := statedir.Home()
	return &Store{filepath.Join(home, storeFolder)}, err
}

// Record describes a package layer.
type Record struct {
	ID string `json:"id"`
	Key
	Origin
	IndexHash string    `json:"index_hash,omitempty"` // the Source that it was installed from; earlier releases recorded none
	Installed []string  `json:"installed"`            // as the package layer itself has it, each NAME VERSION
	Size      int64     `json:"size"`
	Entries   int64     `json:"entries"` // files, folders and links
	Added     time.Time `json:"added"`
	Used      time.Time `json:"used,omitzero"`
	Transient bool      `json:"transient"` // only scripts have asked for it, so it may have to make room
}

// Origin is what it takes to install a package layer again.
type Origin struct {
	Backend    string   `json:"backend"`
	Isolation  string   `json:"isolation"`
	AllowHosts []string `json:"allow_hosts,omitempty"`
	AddHosts   []string `json:"add_hosts,omitempty"`
	Memory     int64    `json:"memory_bytes"`
	Disk       int64    `json:"disk_bytes"`
}

// build is one installation of a package layer.
type build struct {
	dir, id string
	number  int
	used    time.Time // zero if it has no record
}

func (s *Store) keyDir(key Key) string { return filepath.Join(s.dir, digest(key)[:idLength]) }

// builds lists a key's builds, the newest first.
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

// current keeps the last whole build of each package layer.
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

func (s *Store) keyDirs() (dirs []string) {
	entries, _ := os.ReadDir(s.dir) // it need not exist
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(s.dir, entry.Name()))
		}
	}
	return dirs
}

// List returns the package layers, oldest first. One whose record is damaged has only its ID, by which it can be removed.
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

// Short is as much of an ID as people see.
func Short(id string) string { return id[:min(len(id), 12)] }
