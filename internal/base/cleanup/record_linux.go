package cleanup

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
)

const (
	version = 1
	folder  = "leases" // in SABLE_HOME
	// Prefix starts the name of everything that a record may remove.
	Prefix = "sable-"
)

// line is one line of a record's file.
type line struct {
	Version int      `json:"version"`
	Cgroups []string `json:"cgroups,omitempty"`
	Folders []string `json:"folders,omitempty"`
}

// Record lists the cgroups and folders of a live sandbox. It is not safe for concurrent use.
type Record struct {
	name    string
	file    *os.File
	lines   []line
	unguard func()
}

// Begin returns an empty record, which has a file only once there is something
// to record. The first in a process sweeps up after owners that were killed.
func Begin(id string) *Record {
	swept.Do(func() {
		if home, err := statedir.Home(); err == nil {
			sweep(filepath.Join(home, folder))
		}
	})
	return &Record{name: Prefix + id}
}

var swept sync.Once

// AddCgroups records cgroups. Call it before making them.
func (r *Record) AddCgroups(paths ...string) error { return r.add(line{Cgroups: paths}) }

// AddFolder records a folder. Call it before making it.
func (r *Record) AddFolder(path string) error { return r.add(line{Folders: []string{path}}) }

// Guard has what was recorded removed as soon as this process dies, rather than
// at the next start. guest prepares a run of sable-guest.
func (r *Record) Guard(guest func(args ...string) *exec.Cmd) {
	if r.file != nil && r.unguard == nil {
		r.unguard = guard(filepath.Dir(r.file.Name()), guest)
	}
}

// ErrUnwritten matches a failure to record something, which then must not be made.
var ErrUnwritten = errors.New("cannot note what the sandbox will leave on the host")

func (r *Record) add(l line) error {
	if err := r.write(l); err != nil {
		return statedir.Explain(errdefs.Unavailablef("%w: %w; free some space, or set SABLE_HOME to a folder that you can write", ErrUnwritten, err))
	}
	return nil
}

func (r *Record) write(l line) error {
	if r.file == nil {
		dir, err := statedir.Dir(folder)
		if err != nil {
			return err
		}
		if r.file, err = lockfile.Own(filepath.Join(dir, r.name)); err != nil {
			return err
		}
	}
	l.Version = version
	r.lines = append(r.lines, l)
	return json.NewEncoder(r.file).Encode(l)
}

// Release removes all that was recorded, and then the file. After a failure the
// file stays for a later sweep.
func (r *Record) Release() error {
	if r.file == nil {
		return nil
	}
	if r.unguard != nil {
		defer r.unguard()
	}
	defer r.file.Close()
	for _, l := range r.lines {
		for _, path := range l.Cgroups {
			if err := remove(path, removeCgroup); err != nil {
				return err
			}
		}
		for _, path := range l.Folders {
			if err := remove(path, removeFolder); err != nil {
				return err
			}
		}
	}
	return lockfile.Remove(r.file)
}

// sweep releases the records in dir whose owners are gone.
func sweep(dir string) {
	for _, f := range lockfile.Abandoned(dir, Prefix) {
		if lines, ok := read(f); ok {
			_ = (&Record{file: f, lines: lines}).Release() // the next sweep tries again
		}
	}
}

func read(f *os.File) (lines []line, ok bool) {
	for decoder := json.NewDecoder(f); ; {
		var l line
		if err := decoder.Decode(&l); err != nil {
			// What a cut last line names was never made.
			return lines, errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		}
		if l.Version != version {
			return nil, false
		}
		lines = append(lines, l)
	}
}
