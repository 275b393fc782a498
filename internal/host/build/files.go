package build

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
)

const maxLinkHops = 40 // as in Linux

// Archive returns the files of a hostile tar archive, which may be compressed.
func (b *Builder) Archive(ctx context.Context, r io.Reader) (Files, error) {
	id, err := b.Store.AddLayer(ctx, r)
	if err != nil {
		return nil, err
	}
	return b.Store.Files(ctx, []string{id})
}

// Text returns a tree with one file, which is root's.
func Text(name, content string, mode int64) Files {
	file := textEntry(content)
	file.Mode = mode
	return oneFile{path.Base(name), file}
}

func textEntry(content string) *Entry {
	return &Entry{
		Header: tar.Header{Typeflag: tar.TypeReg, Size: int64(len(content)), ModTime: time.Now()},
		Open:   func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil },
	}
}

// oneFile with no file is an empty tree.
type oneFile struct {
	name string
	file *Entry
}

func (f oneFile) Stat(name string) (*Entry, error) {
	switch name {
	case "/":
		return newFolder(0o755, owner{}), nil
	case "/" + f.name:
		return f.file, nil
	}
	return nil, fs.ErrNotExist
}

func (f oneFile) List(string) ([]string, error) {
	if f.file == nil {
		return nil, nil
	}
	return []string{f.name}, nil
}

func newFolder(mode int64, o owner) *Entry {
	return &Entry{Header: tar.Header{Typeflag: tar.TypeDir, Mode: mode, Uid: o.uid, Gid: o.gid, ModTime: time.Now()}}
}

// resolve follows a path as a process would whose root is that of files, so no link leads out. It returns the path
// without links, and what is there, or nil. A hidden entry on the way is an error.
func resolve(files interface{ Stat(string) (*Entry, error) }, name string) (string, *Entry, error) {
	at, rest := "/", name
	for hops := 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(at, part)
		if next == at {
			continue
		}
		e, err := files.Stat(next)
		switch {
		case isMissing(err):
			at = next
		case err != nil:
			return "", nil, err
		case e.Typeflag == tar.TypeSymlink:
			hops++
			if hops > maxLinkHops {
				return "", nil, errdefs.Invalidf("%q goes through too many links; correct them", name)
			}
			if rest = e.Linkname + "/" + rest; path.IsAbs(e.Linkname) {
				at = "/"
			}
		default:
			at = next
		}
	}
	e, err := files.Stat(at)
	if isMissing(err) {
		return at, nil, nil
	}
	return at, e, err
}

func isMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) }

// errHidden marks an entry of a host folder that is kept from the build, as it would be from a sandbox.
var errHidden = errdefs.Invalidf("hidden")

// glob returns the paths that match pattern, in order. A path with no wildcard is its own match, whether it exists or not.
func glob(files Files, pattern string) ([]string, error) {
	pattern = path.Join("/", pattern)
	if !strings.ContainsAny(pattern, "*?[") {
		return []string{pattern}, nil
	}
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, errdefs.Invalidf("%q is no glob; write a [ in a name as [[]", pattern)
	}
	dirs, err := glob(files, path.Dir(pattern))
	if err != nil {
		return nil, err
	}
	var found []string
	for _, dir := range dirs {
		at, e, err := resolve(files, dir)
		var names []string
		if e.IsDir() {
			names, err = files.List(at)
		}
		if err != nil && !errors.Is(err, errHidden) {
			return nil, err
		}
		for _, name := range names {
			if matches, _ := path.Match(path.Base(pattern), name); matches {
				found = append(found, path.Join(dir, name))
			}
		}
	}
	return found, nil
}
