// Package lease records what a sandbox leaves on the host, so that it can be
// removed even after its owner was killed.
//
// A lease is a file that its owner keeps locked. Whoever can take the lock
// knows that the owner is gone, whatever became of its process id.
package lease

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/state"
)

const (
	version = 1
	folder  = "leases" // in SABLE_HOME
	// Prefix starts the name of everything that a lease may remove.
	Prefix = "sable-"
	// busyWait is how long the kernel gets to empty a cgroup.
	busyWait = 5 * time.Second
)

// record is one line of a lease.
type record struct {
	Version int      `json:"version"`
	Cgroups []string `json:"cgroups,omitempty"`
	Folders []string `json:"folders,omitempty"`
}

// Lease is held by a live sandbox. It is not safe for concurrent use.
type Lease struct {
	dir     func() (string, error)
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
			Sweep(filepath.Join(home, folder))
		}
	})
	return &Lease{dir: func() (string, error) { return state.Dir(folder) }, name: Prefix + id}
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
		dir, err := l.dir()
		if err != nil {
			return err
		}
		f, err := os.OpenFile(filepath.Join(dir, l.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		var st unix.Stat_t
		if err := errors.Join(flock(f, unix.LOCK_EX), unix.Fstat(int(f.Fd()), &st)); err != nil {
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

// Sweep releases the leases in dir whose owners are gone.
func Sweep(dir string) {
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
	if flock(f, unix.LOCK_EX|unix.LOCK_NB) != nil {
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

func flock(f *os.File, how int) error {
	for {
		if err := unix.Flock(int(f.Fd()), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func remove(path string, how func(string) error) error {
	if !strings.HasPrefix(filepath.Base(path), Prefix) {
		return fmt.Errorf("%s is not Sable's to remove", path)
	}
	for wait, start := 100*time.Microsecond, time.Now(); ; wait = min(2*wait, 50*time.Millisecond) {
		err := how(path)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if busy := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOTEMPTY); !busy || time.Since(start) > busyWait {
			return fmt.Errorf("removing %s: %w", path, err)
		}
		time.Sleep(wait)
	}
}

func removeCgroup(path string) error {
	_ = unix.Rmdir(path + "/code") // the usual child, which spares a listing of the folder
	if err := unix.Rmdir(path); !errors.Is(err, unix.EBUSY) {
		return err
	}
	// Outside a process namespace, the code outlives a guest that was killed.
	if filepath.Base(path) == "code" {
		members, _ := os.ReadFile(filepath.Join(path, "cgroup.procs"))
		for member := range strings.FieldsSeq(string(members)) {
			if pid, _ := strconv.Atoi(member); pid > 0 {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		if entry.IsDir() {
			_ = removeCgroup(filepath.Join(path, entry.Name())) // a failure shows in the parent's
		}
	}
	return unix.Rmdir(path)
}

// removeFolder removes a tree that the code wrote, without following its links.
func removeFolder(path string) error {
	if err := os.RemoveAll(path); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer root.Close()
	unlock(root, filepath.Base(path))
	return os.RemoveAll(path)
}

// unlock gives the owner back the folders that the code closed with chmod.
func unlock(parent *os.Root, name string) {
	_ = parent.Chmod(name, 0o700)
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return
	}
	defer dir.Close()
	f, err := dir.Open(".")
	if err != nil {
		return
	}
	entries, _ := f.ReadDir(-1)
	f.Close()
	for _, entry := range entries {
		if entry.IsDir() {
			unlock(dir, entry.Name())
		}
	}
}
