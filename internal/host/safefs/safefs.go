// Package safefs opens what a folder holds without following a link.
//
// An os.Root follows links that stay inside it, and one of those could lead into
// .git. So each name is opened on its own, and must be what Lstat saw.
package safefs

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

// ErrMoved means that an entry is no longer the one that was seen.
var ErrMoved = errors.New("it was replaced while it was opened")

// Enter opens the folder that was seen directly in dir.
func Enter(dir *os.Root, name string, seen fs.FileInfo) (*os.Root, error) {
	if !seen.IsDir() {
		return nil, syscall.ENOTDIR
	}
	sub, err := dir.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	if opened, err := sub.Stat("."); err != nil || !os.SameFile(seen, opened) {
		sub.Close()
		return nil, cmp.Or(err, ErrMoved)
	}
	return sub, nil
}

// Open opens the regular file that was seen directly in dir, and says how it is now.
func Open(dir *os.Root, name string, seen fs.FileInfo) (*os.File, fs.FileInfo, error) {
	if seen == nil || !seen.Mode().IsRegular() {
		return nil, nil, ErrMoved
	}
	file, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	opened, err := file.Stat()
	if err != nil || !opened.Mode().IsRegular() || !os.SameFile(seen, opened) {
		file.Close()
		return nil, nil, ErrMoved
	}
	return file, opened, nil
}

// Sum copies the first size bytes of a file to w, and returns their SHA-256 in hexadecimal.
func Sum(w io.Writer, file io.Reader, size int64) (string, error) {
	hash := sha256.New()
	if _, err := io.CopyN(io.MultiWriter(hash, w), file, size); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// List returns a folder's entries by name.
func List(dir *os.Root) ([]fs.FileInfo, error) {
	file, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := file.Readdir(-1)
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

// Walker opens a series of folders beneath Root, and keeps the last and its parents open.
type Walker struct {
	Root *os.Root
	// Step opens rel, which is directly in dir.
	Step func(dir *os.Root, rel string) (*os.Root, error)
	// Leave, if not nil, is called before a folder is closed.
	Leave func(dir *os.Root, rel string) error

	levels []level
}

type level struct {
	rel string
	dir *os.Root
}

// Descend is a Step that takes a folder as it is.
func Descend(dir *os.Root, rel string) (*os.Root, error) {
	info, err := dir.Lstat(path.Base(rel))
	if err != nil {
		return nil, err
	}
	return Enter(dir, path.Base(rel), info)
}

// Lstat returns the entry at the clean path rel, and the folder that it is in, as To does.
func (w *Walker) Lstat(rel string) (dir *os.Root, info fs.FileInfo, err error) {
	if dir, err = w.To(path.Dir(rel)); err == nil {
		info, err = dir.Lstat(path.Base(rel))
	}
	return dir, info, err
}

// To returns the folder at the clean path rel, which is open until the walker leaves it.
func (w *Walker) To(rel string) (*os.Root, error) {
	if rel == "." {
		return w.Root, w.Back()
	}
	dir, depth, end := w.Root, 0, -1
	for name := range strings.SplitSeq(rel, "/") {
		end += 1 + len(name)
		if depth == len(w.levels) || w.levels[depth].rel != rel[:end] {
			if err := w.back(depth); err != nil {
				return nil, err
			}
			sub, err := w.Step(dir, rel[:end])
			if err != nil {
				return nil, err
			}
			w.levels = append(w.levels, level{rel[:end], sub})
		}
		dir, depth = w.levels[depth].dir, depth+1
	}
	return dir, w.back(depth)
}

// Held returns the folder rel, which must be the one that To returned last or one above it.
func (w *Walker) Held(rel string) *os.Root {
	if rel == "." {
		return w.Root
	}
	return w.levels[strings.Count(rel, "/")].dir
}

// Back leaves every folder but Root.
func (w *Walker) Back() error { return w.back(0) }

func (w *Walker) back(depth int) (err error) {
	for _, l := range slices.Backward(w.levels[depth:]) {
		if w.Leave != nil {
			err = errors.Join(err, w.Leave(l.dir, l.rel))
		}
		l.dir.Close()
	}
	w.levels = w.levels[:depth]
	return err
}

// Bare drops the path from an error, for a message that names the entry itself.
// The path is from a folder on the way, and may be a temporary name.
func Bare(err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		return inner.Err
	}
	if inner, ok := errors.AsType[*os.LinkError](err); ok {
		return inner.Err
	}
	return err
}
