package journal

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/lockfile"
)

// A log's writer has parsed what hostile code sent, so nothing in a log is taken on trust.
const (
	maxLine = 1 << 20
	maxPath = 64 << 10
)

// ErrDamaged means that a log holds what no writer would have put there.
var ErrDamaged = errors.New("its log is damaged")

// Log is a step's log that is open for reading.
type Log struct {
	// Writing says that the step is still open, and Ended that it was closed. If neither holds, its writer was killed.
	Writing, Ended bool
	Bytes          int64     // the room that the step takes, if it has Ended
	Modified       time.Time // of the log

	file *os.File
	size int64
}

// OpenLog opens the log in a step's folder. It fails with fs.ErrNotExist if nothing has been written to one.
func OpenLog(step string) (*Log, error) {
	name := filepath.Join(step, LogName)
	// A writer locks its log before the first line, so the test of the lock below cannot get in its way.
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	l := &Log{file: file}
	if err = l.readEnd(); err == nil && !l.Ended {
		if l.Writing, err = lockfile.IsHeld(name); err == nil && !l.Writing {
			err = l.readEnd() // it may have ended meanwhile
		}
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return l, nil
}

func (l *Log) readEnd() error {
	info, err := l.file.Stat()
	if err != nil {
		return err
	}
	l.size, l.Modified = info.Size(), info.ModTime()
	tail := make([]byte, min(l.size, 128))
	if _, err := l.file.ReadAt(tail, l.size-int64(len(tail))); err != nil {
		return nil //nolint:nilerr // Windows reads no file that its writer has locked
	}
	tail, whole := bytes.CutSuffix(tail, []byte("\n"))
	var last Record
	if whole && json.Unmarshal(tail[bytes.LastIndexByte(tail, '\n')+1:], &last) == nil && last.Op == End {
		l.Ended, l.Bytes = true, max(last.Bytes, l.size)
	}
	return nil
}

// Close closes the log.
func (l *Log) Close() { l.file.Close() }

// Read returns the header, and gives each Found and Left record to visit, unless that is nil.
// A last line that a kill cut short is left out: the change that it describes was never made.
func (l *Log) Read(visit func(*Header, Record) error) (*Header, error) {
	lines := bufio.NewScanner(io.NewSectionReader(l.file, 0, l.size))
	lines.Buffer(nil, maxLine)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) { return bufio.ScanLines(data, false) })
	if !lines.Scan() && lines.Err() == nil {
		return nil, fs.ErrNotExist
	}
	var h Header
	switch err := json.Unmarshal(lines.Bytes(), &h); {
	case h.Version > Version:
		return nil, fmt.Errorf("its log is in format %d, which is newer than this Sable", h.Version)
	case err != nil || !h.valid():
		return nil, ErrDamaged
	}
	for visit != nil && lines.Scan() {
		if len(lines.Bytes()) == 0 {
			continue
		}
		var r Record
		if json.Unmarshal(lines.Bytes(), &r) != nil || r.Op != End && !r.valid(&h) {
			return nil, ErrDamaged
		}
		if r.Op == End {
			break
		}
		if err := visit(&h, r); err != nil {
			return nil, err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, ErrDamaged
	}
	return &h, lines.Err()
}

func (h *Header) valid() bool {
	for _, f := range h.Folders {
		host, guest := string(f.Host), string(f.Guest)
		if !filepath.IsAbs(host) || filepath.Clean(host) != host || !strings.HasPrefix(guest, "/") || !validPath(guest[1:]) {
			return false
		}
	}
	return h.Version > 0 && len(h.Folders) > 0
}

func (r *Record) valid(h *Header) bool {
	if r.Op != Found && r.Op != Left || r.Folder < 0 || r.Folder >= len(h.Folders) || !validPath(string(r.Path)) {
		return false
	}
	if f := h.Folders[r.Folder]; f.File && string(r.Path) != filepath.Base(string(f.Host)) {
		return false
	}
	e := r.Entry
	if e == nil {
		return true
	}
	sum, err := hex.DecodeString(e.SHA256)
	return err == nil && (len(sum) == 0 || len(sum) == 32) && e.Size >= 0 && e.File >= 0 && e.UID >= 0 && e.GID >= 0 && len(e.Link) <= maxPath
}

func validPath(rel string) bool {
	return len(rel) <= maxPath && !strings.Contains(rel, "\x00") && fs.ValidPath(strings.ToValidUTF8(rel, "?"))
}
