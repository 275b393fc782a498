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

// spot is a name in an open folder. info is nil if nothing has that name.
type spot struct {
	dir  *os.Root
	name string
	info fs.FileInfo
	lend bool // a file's owner may be lent the right to read it
}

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

// unmoved reports whether the host has left the spot alone since it was found.
func (at spot) unmoved() bool {
	now, err := at.dir.Lstat(at.name)
	if at.info == nil || err != nil {
		return at.info == nil && errors.Is(err, fs.ErrNotExist)
	}
	return os.SameFile(at.info, now) && (now.IsDir() || now.Size() == at.info.Size() && now.ModTime().Equal(at.info.ModTime()))
}
