package review

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/nolink"
)

// open opens the regular file that info describes, and nothing that has taken its place.
func (at spot) open() (*os.File, error) {
	if at.lend && at.info != nil && at.info.Mode().IsRegular() && lacks(at.info, 0o400) && at.dir.Chmod(at.name, at.info.Mode()|0o400) == nil {
		defer at.dir.Chmod(at.name, at.info.Mode()) //nolint:errcheck // it has just worked
	}
	file, _, err := nolink.Open(at.dir, at.name, at.info)
	return file, err
}

// sum copies the file to w, and returns its SHA-256.
func (at spot) sum(w io.Writer) (string, error) {
	file, err := at.open()
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.CopyN(io.MultiWriter(hash, w), file, at.info.Size()); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// entry describes what is at the spot, without reading a file.
func (at spot) entry() (*Entry, error) {
	e := &Entry{Mode: at.info.Mode() & keptBits}
	switch {
	case e.isFile():
		e.Size = at.info.Size()
	case e.isLink():
		target, err := at.dir.Readlink(at.name)
		return &Entry{Mode: fs.ModeSymlink, Link: Name(filepath.ToSlash(target))}, err
	}
	return e, nil
}

// holds reports whether e, which may be nil, is at the spot.
func (at spot) holds(e *Entry) bool {
	if e == nil || at.info == nil {
		return e == nil && at.info == nil
	}
	now, err := at.entry()
	switch {
	case err != nil || now.Mode != e.Mode || now.Size != e.Size || now.Link != e.Link:
		return false
	case !e.isFile() || e.Stamp != (stamp{}) && e.Stamp == factsOf(at.info).stamp:
		return true
	case e.SHA256 == "":
		return false
	}
	sum, err := at.sum(io.Discard)
	return err == nil && sum == e.SHA256
}

// State is how a change stands to the host's folder.
type State int

const (
	// Pending means that the host has the entry as the code found it.
	Pending State = iota
	// Present means that the host has it as the code left it.
	Present
	// Conflict means that the host has changed it in another way.
	Conflict
)

// state takes the spot for the host's.
func (at spot) state(c *Change) State {
	// Only a change of a folder's mode depends on that mode.
	isDir, chmod := at.info != nil && at.info.IsDir(), c.Old.isDir() && c.New.isDir()
	holds := func(e *Entry) bool { return isDir && e.isDir() && !chmod || at.holds(e) }
	switch {
	case holds(c.New):
		return Present
	case holds(c.Old), c.clears() && at.info == nil:
		return Pending
	}
	return Conflict
}

// stateOf takes the way for the host's.
func (w *way) stateOf(c *Change) State {
	at, err := w.find(c.Path)
	switch gone := absent(err); {
	case err == nil:
		return at.state(c)
	case gone && c.New == nil:
		return Present
	case c.Old == nil && (gone || errors.Is(err, fs.ErrPermission)):
		return Pending // its folder may be a change too
	}
	return Conflict
}
