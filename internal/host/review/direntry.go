package review

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/sable/sable/internal/host/safefs"
)

// dirEntry is a name in an open folder. info is nil if nothing has that name.
type dirEntry struct {
	dir      *os.Root
	name     string
	info     fs.FileInfo
	mayChmod bool // a file that its owner cannot read may be made readable while it is opened
}

// open opens the regular file that info describes, and nothing that has taken its place.
func (at dirEntry) open() (*os.File, error) {
	if at.mayChmod && at.info != nil && at.info.Mode().IsRegular() && lacks(at.info, 0o400) && at.dir.Chmod(at.name, at.info.Mode()|0o400) == nil {
		defer at.dir.Chmod(at.name, at.info.Mode()) //nolint:errcheck // it has just worked
	}
	file, _, err := safefs.Open(at.dir, at.name, at.info)
	return file, err
}

// sum copies the file to w, and returns its SHA-256.
func (at dirEntry) sum(w io.Writer) (string, error) {
	file, err := at.open()
	if err != nil {
		return "", err
	}
	defer file.Close()
	return safefs.Sum(w, file, at.info.Size())
}

// read opens the file for use.
func (at dirEntry) read(use func(*io.SectionReader) error) error {
	file, err := at.open()
	if err != nil {
		return err
	}
	defer file.Close()
	return use(io.NewSectionReader(file, 0, at.info.Size()))
}

// entry describes the entry, without reading a file.
func (at dirEntry) entry() (*Entry, error) {
	if at.info.Mode().Type() != fs.ModeSymlink {
		return EntryOf(at.info, "", false), nil
	}
	target, err := at.dir.Readlink(at.name)
	return EntryOf(at.info, target, false), err
}

// holds reports whether the entry is as e, which may be nil, describes.
func (at dirEntry) holds(e *Entry) bool {
	if e == nil || at.info == nil {
		return e == nil && at.info == nil
	}
	now, err := at.entry()
	switch {
	case err != nil || !sameMode(now.Mode, e.Mode) || now.Size != e.Size || now.Link != e.Link:
		return false
	case !e.isFile() || e.Stamp != (stamp{}) && e.Stamp == factsOf(at.info).stamp:
		return true
	case e.SHA256 == "":
		return false
	}
	sum, err := at.sum(io.Discard)
	return err == nil && sum == e.SHA256
}

// unchanged reports whether the host has left the name alone since it was found.
func (at dirEntry) unchanged() bool {
	now, err := at.dir.Lstat(at.name)
	if at.info == nil || err != nil {
		return at.info == nil && errors.Is(err, fs.ErrNotExist)
	}
	return os.SameFile(at.info, now) && (now.IsDir() || now.Size() == at.info.Size() && now.ModTime().Equal(at.info.ModTime()))
}
