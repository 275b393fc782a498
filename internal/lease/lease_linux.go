// Package lease records what a sandbox leaves on the host, so that it can be
// removed even after its owner was killed.
//
// A lease is a file that its owner keeps locked. Whoever can take the lock
// knows that the owner is gone, whatever became of its process id.
package lease

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/filelock"
	"github.com/sable/sable/internal/state"
)

const (
	version = 1
	folder  = "leases" // in SABLE_HOME
	// Prefix starts the name of everything that a lease may remove.
	Prefix = "sable-"
)

// record is one line of a lease.
type record struct {
	Version int      `json:"version"`
	Cgroups []string `json:"cgroups,omitempty"`
	Folders []string `json:"folders,omitempty"`
}

// Lease is held by a live sandbox. It is not safe for concurrent use.
type Lease struct {
	name    string
	file    *os.File
	records []record
	unguard func()
}

// Begin returns an empty lease, which has a file only once there is something
// to record. The first in a process sweeps up after owners that were killed.
func Begin(id string) *Lease {
	swept.Do(func() {
		if home, err := state.Home(); err == nil {
			sweep(filepath.Join(home, folder))
		}
	})
	return &Lease{name: Prefix + id}
}

var swept sync.Once

// AddCgroups records cgroups. Call it before making them.
func (l *Lease) AddCgroups(paths ...string) error { return l.add(record{Cgroups: paths}) }

// AddFolder records a folder. Call it before making it.
func (l *Lease) AddFolder(path string) error { return l.add(record{Folders: []string{path}}) }

// Guard has what was recorded removed as soon as this process dies, rather than
// at the next start. guest prepares a run of sable-guest.
func (l *Lease) Guard(guest func(args ...string) *exec.Cmd) {
	if l.file != nil && l.unguard == nil {
		l.unguard = guard(filepath.Dir(l.file.Name()), guest)
	}
}

func (l *Lease) add(r record) error {
	for l.file == nil {
		dir, err := state.Dir(folder)
		if err != nil {
			return err
		}
		f, err := os.OpenFile(filepath.Join(dir, l.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		var st unix.Stat_t
		if err := errors.Join(filelock.Lock(f, true), unix.Fstat(int(f.Fd()), &st)); err != nil {
			f.Close()
			return err
		}
		if st.Nlink == 0 { // a sweep found it before it was locked
			f.Close()
			continue
		}
		l.file = f
	}
	r.Version = version
	l.records = append(l.records, r)
	return json.NewEncoder(l.file).Encode(r)
}

// Release removes all that was recorded, then the lease. After a failure the
// lease stays for a later sweep.
func (l *Lease) Release() error {
	if l.file == nil {
		return nil
	}
	if l.unguard != nil {
		defer l.unguard()
	}
	defer l.file.Close()
	for _, r := range l.records {
		for _, path := range r.Cgroups {
			if err := remove(path, removeCgroup); err != nil {
				return err
			}
		}
		for _, path := range r.Folders {
			if err := remove(path, removeFolder); err != nil {
				return err
			}
		}
	}
	return os.Remove(l.file.Name())
}

// sweep releases the leases in dir whose owners are gone.
func sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		f, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			continue
		}
		if records, ok := abandoned(f); ok {
			_ = (&Lease{file: f, records: records}).Release() // the next sweep tries again
		}
		f.Close()
	}
}

func abandoned(f *os.File) (records []record, ok bool) {
	if filelock.Lock(f, false) != nil {
		return nil, false
	}
	for decoder := json.NewDecoder(f); ; {
		var r record
		if err := decoder.Decode(&r); err != nil {
			// What a cut last line names was never made.
			return records, errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		}
		if r.Version != version {
			return nil, false
		}
		records = append(records, r)
	}
}
