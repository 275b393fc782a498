package build

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/protocol"
)

// folder opens each name on its own and follows no link, so nothing outside is read, however the folder changes meanwhile.
type folder struct {
	b      *Builder
	dir    string
	walker safefs.Walker
	hidden *mounts.Hidden
}

// Folder returns the files of a host folder, as root's. They are what a sandbox would see of it, with its credentials hidden.
func (b *Builder) Folder(dir string) Files { return &folder{b: b, dir: dir} }

// open waits for the first use, since it walks the folder for links to hidden files.
func (f *folder) open() error {
	if f.hidden != nil {
		return nil
	}
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return errdefs.Invalidf("cannot read the folder %q: %w; check the path and its permissions", f.dir, safefs.Bare(err))
	}
	f.walker, f.hidden = safefs.Walker{Root: root, Step: safefs.Descend}, mounts.HiddenIn(f.dir, protocol.Workspace, f.b.Hide)
	f.b.cleanUps = append(f.b.cleanUps, func() {
		_ = f.walker.Back() // it has no Leave
		root.Close()
		f.hidden.Close()
	})
	return nil
}

func unreadable(rel string, err error) error {
	return errdefs.Invalidf("cannot read %q: %w; mend that, or leave it out", rel, safefs.Bare(err))
}

func (f *folder) List(name string) (names []string, err error) {
	if err := f.open(); err != nil {
		return nil, err
	}
	rel := path.Join(".", name)
	f.b.inputs.addFile(f.dir + "/" + rel)
	dir, err := f.walker.To(rel)
	if err != nil {
		return nil, unreadable(rel, err)
	}
	entries, err := fs.ReadDir(dir.FS(), ".")
	if err != nil {
		return nil, unreadable(rel, err)
	}
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, nil
}

func (f *folder) Stat(name string) (*Entry, error) {
	if err := f.open(); err != nil {
		return nil, err
	}
	rel := path.Join(".", name)
	f.b.inputs.addFile(f.dir + "/" + rel)
	dir, info, err := f.walker.Lstat(rel)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, unreadable(rel, err)
	}
	e := &Entry{Header: tar.Header{Mode: ModeBits(info.Mode()), ModTime: info.ModTime()}}
	switch instead, isHidden := f.hidden.Has(rel, info.Mode().Type()); {
	case !isHidden:
	case instead == nil:
		return nil, errdefs.Classf(errHidden, "%q is hidden, since such files may hold credentials; %s", rel, showHidden)
	case instead.Mode.IsRegular():
		text := textEntry(string(instead.Content))
		text.Mode, text.ModTime, text.standsIn = e.Mode, e.ModTime, instead.Secret
		return text, nil
	case instead.Mode.Type() == fs.ModeSymlink:
		e.Typeflag, e.Linkname, e.standsIn = tar.TypeSymlink, string(instead.Content), instead.Secret
		return e, nil
	case !info.IsDir():
		return nil, fs.ErrNotExist
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		if e.Typeflag = tar.TypeDir; rel == "." {
			e.Mode = 0o755
		}
	case fs.ModeNamedPipe:
		e.Typeflag = tar.TypeFifo
	case fs.ModeSymlink:
		e.Typeflag = tar.TypeSymlink
		if e.Linkname, err = dir.Readlink(path.Base(rel)); err != nil {
			return nil, unreadable(rel, err)
		}
	case 0:
		e.Typeflag, e.Size = tar.TypeReg, info.Size()
		e.Open = func() (io.ReadCloser, error) { return f.openFile(rel, info) }
	default: // a socket or a device
		return nil, fs.ErrNotExist
	}
	return e, nil
}

func (f *folder) openFile(rel string, seen fs.FileInfo) (io.ReadCloser, error) {
	dir, err := f.walker.To(path.Dir(rel))
	if err != nil {
		return nil, unreadable(rel, err)
	}
	file, _, err := safefs.Open(dir, path.Base(rel), seen)
	if err != nil {
		return nil, unreadable(rel, err)
	}
	return file, nil
}

// ModeBits returns a mode as chmod takes it.
func ModeBits(mode fs.FileMode) int64 {
	bits := int64(mode.Perm())
	for i, flag := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if mode&flag != 0 {
			bits |= 0o1000 << i
		}
	}
	return bits
}
