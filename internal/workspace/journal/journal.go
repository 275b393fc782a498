// Package journal writes down what is about to change in host folders, and keeps the originals, so that it can be undone.
//
// Time is cut into steps at the start and the end of each call. A step that changed something has a folder
// in its sandbox's, named by the time at which it began. That holds a log, and the contents that the step destroyed.
// Each line reaches the log before the change that it describes, so a step survives a kill at any point.
//
// docs/internals/formats.md describes the log.
//
// A deleted file is linked into the journal if that is on its file system, an overwritten one is copied, and a moved or
// extended one costs nothing. An undo compares a file by its SHA-256 if Sable has read it, and otherwise by its size
// and modification time.
package journal

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"time"

	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/protocol"
)

// Version is that of the stored format.
const Version = 1

// LogName names a step's log, which has a Header on its first line and a Record on each other. Its writer keeps it locked.
const LogName = "log"

// Header says whose changes a step holds.
type Header struct {
	Version int       `json:"version"`
	Sandbox string    `json:"sandbox"`
	Tenant  string    `json:"tenant,omitzero"`
	Calls   []string  `json:"calls,omitzero"`   // those that were running; none for a file call or a background job
	Command string    `json:"command,omitzero"` // "apply" or "undo ID", if a person made the changes; Calls then has an id for that
	Began   time.Time `json:"began"`
	Folders []Folder  `json:"folders"`
}

// IsLocal reports whether a tenant is the user who runs Sable.
func IsLocal(tenant string) bool { return tenant == "" || tenant == "local" }

// Folder is a host folder, or a single file, that a step may have changed.
type Folder struct {
	Host  protocol.Text `json:"host"`
	Guest protocol.Text `json:"guest"`
	File  bool          `json:"file,omitzero"` // its one path is then the file's own name
}

// Op is the kind of a Record.
type Op string

// The kinds of record.
const (
	// Found is an entry before its first change. If a path has several, the first counts.
	Found Op = "found"
	// Left is an entry as the step's last change left it. If a path has several, the last counts. A step that was killed
	// may lack some; its last change was then no later than Slack after the log's modification time.
	Left Op = "left"
	// End closes the step.
	End Op = "end"
)

// Slack is explained at Left.
const Slack = 250 * time.Millisecond

// Record is a line of the log.
type Record struct {
	Op     Op            `json:"op"`
	Folder int           `json:"folder,omitzero"`
	Path   protocol.Text `json:"path,omitzero"`
	Entry  *Entry        `json:"entry,omitzero"` // nil if nothing has that path
	// Mixed, in a Left record, says that someone else changed the entry during the step too.
	Mixed bool  `json:"mixed,omitzero"`
	Bytes int64 `json:"bytes,omitzero"` // in the End record: the room that the step takes
}

// Entry is one version of a file, folder or link.
type Entry struct {
	Mode   fs.FileMode   `json:"mode"`
	Size   int64         `json:"size,omitzero"`
	Link   protocol.Text `json:"link,omitzero"`
	SHA256 string        `json:"sha256,omitzero"` // of a file, if it was read
	Ino    uint64        `json:"ino,omitzero"`
	MTime  int64         `json:"mtime,omitzero"`
	CTime  int64         `json:"ctime,omitzero"`
	UID    int           `json:"uid,omitzero"`
	GID    int           `json:"gid,omitzero"`
	// File numbers a regular file that was there before the step, under whatever names it has had since. Its content as it was
	// found is the first Size bytes of the kept file of that number. If there is none, the step only moved it, changed
	// its metadata or added to its end, and those bytes start the entry that was left with that number.
	File int `json:"file,omitzero"`
}

// ErrFull means that a step would take more room than all may.
var ErrFull = errors.New("the originals would take more room than is kept for undo")

// Step is one that is being written. It makes no file until it has something to say. A nil Step keeps nothing.
type Step struct {
	header  Header
	sandbox *os.Root
	limit   int64

	dir   *os.File
	log   *os.File
	lines []byte // not yet in the log
	bytes int64
	wrote time.Time
}

// Begin starts a step in a sandbox's folder. It may take up to limit bytes.
func Begin(sandbox *os.Root, header Header, limit int64) *Step {
	header.Version, header.Began = Version, time.Now().UTC()
	return &Step{header: header, sandbox: sandbox, limit: limit}
}

// Add queues a record for Flush.
func (s *Step) Add(r Record) {
	if s != nil {
		line, _ := json.Marshal(r) // its types cannot fail
		s.lines = append(append(s.lines, line...), '\n')
	}
}

// Flush must succeed before each change is made. It writes what Add has queued.
func (s *Step) Flush() error {
	if s == nil {
		return nil
	}
	if s.bytes+int64(len(s.lines)) > s.limit {
		return ErrFull
	}
	return s.flush()
}

func (s *Step) flush() error {
	now := time.Now()
	if len(s.lines) == 0 && (s.log == nil || now.Sub(s.wrote) < Slack/2) {
		return nil
	}
	if err := s.open(); err != nil {
		return err
	}
	if len(s.lines) == 0 {
		s.lines = append(s.lines, '\n') // only moves the log's modification time
	}
	n, err := s.log.Write(s.lines)
	s.lines, s.bytes, s.wrote = s.lines[:copy(s.lines, s.lines[n:])], s.bytes+int64(n), now
	return err
}

func (s *Step) open() (err error) {
	if s.log != nil {
		return nil
	}
	name := strconv.FormatInt(s.header.Began.UnixNano(), 10)
	if s.dir == nil {
		if err := s.sandbox.MkdirAll(name, 0o700); err != nil {
			return err
		}
		if s.dir, err = s.sandbox.Open(name); err != nil {
			return err
		}
	}
	log, err := s.sandbox.OpenFile(name+"/"+LogName, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if err := lockfile.TryLockFile(log); err != nil {
		log.Close()
		return err
	}
	first, _ := json.Marshal(s.header) // its types cannot fail
	s.log, s.lines = log, append(append(first, '\n'), s.lines...)
	return nil
}

// Keep has store put the content of the given File in the step's folder, under the given name, where it takes size bytes.
// That name must appear only once the content is whole.
func (s *Step) Keep(file int, size int64, store func(dir *os.File, name string) error) error {
	if s == nil {
		return nil
	}
	if s.bytes+int64(len(s.lines))+size > s.limit {
		return ErrFull
	}
	if err := s.open(); err != nil {
		return err
	}
	if err := store(s.dir, strconv.Itoa(file)); err != nil {
		return err
	}
	s.bytes += size
	return nil
}

// Checkpoint writes the queued records whatever room they take. It is for Left records, which must not be refused.
func (s *Step) Checkpoint() error {
	if s == nil || s.log == nil || len(s.lines) == 0 {
		return nil
	}
	return s.flush()
}

// Close ends the step, and returns the room that it takes.
func (s *Step) Close() (bytes int64, err error) {
	if s == nil {
		return 0, nil
	}
	if s.log != nil {
		s.Add(Record{Op: End, Bytes: s.bytes + int64(len(s.lines))})
		err = errors.Join(s.flush(), s.log.Close())
	}
	s.dir.Close()
	return s.bytes, err
}
