package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
)

// Ref keeps an image's root in place until Release, or until the process ends.
type Ref struct {
	Image
	// Root shares its files with other images, so it must be mounted read-only.
	// It gives any uid the rights of the sandbox's user, but only the store's owner can reach it by this path.
	Root  string
	lock  *os.File
	store *Store
	rec   record
}

// ID changes when the name comes to mean other files, as it does when an image of format 1 is stored again.
func (r *Ref) ID() string {
	if r.Format == 1 {
		return r.Digest
	}
	return r.Digest + "/" + strconv.Itoa(r.Format)
}

// File is a folder, regular file or symbolic link of a root.
type File struct {
	Path    string // from "/"
	Mode    fs.FileMode
	ModTime time.Time
	Size    int64
	// Target is a link's text, or a path at which a file's content can be read. Hard links have the same, and a closed file has none.
	Target string
}

// Files lists Root, each folder before what it holds. Root itself will not do for
// that, since its modes hold against the store's owner too.
func (r *Ref) Files(ctx context.Context) (files []File, err error) {
	if r.Format == 1 {
		return nil, errFormat1
	}
	t, err := r.store.treeOf(ctx, r.rec)
	if err != nil {
		return nil, err
	}
	t.view(r.rec.User).root.walk("/", func(name string, n *node) bool {
		f := File{Path: name, Mode: n.shown, ModTime: time.Unix(n.time, 0), Size: n.size, Target: n.target}
		switch n.kind {
		case kindDir:
			f.Mode |= fs.ModeDir
		case kindSymlink:
			f.Mode = fs.ModeSymlink | fs.ModePerm
		}
		files = append(files, f)
		return true
	})
	return files, nil
}

// Beside returns a path for a file that is made of Root, and is removed with it.
func (r *Ref) Beside(name string) string { return filepath.Join(filepath.Dir(r.Root), name) }

// Release gives up the ref. Calling it again is harmless.
func (r *Ref) Release() { _ = r.lock.Close() }

// Acquire returns a ref to the root of a stored image. It never uses the network and
// never waits for a pull. A missing image is ErrNotFound.
func (s *Store) Acquire(reference string) (*Ref, error) {
	parsed, err := ParseName(reference)
	if err != nil {
		return nil, err
	}
	name := parsed.Short
	// The name may move to another root between reading it and locking.
	for range 5 {
		rec, err := s.lookUp(name)
		if err != nil {
			return nil, err
		}
		// A home folder may be shared by machines of two architectures.
		if err := checkPlatform(rec.Platform); err != nil {
			return nil, parsed.Failure("use", err)
		}
		lock, err := lockfile.Share(context.Background(), s.rootLock(rec.rootID()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, errdefs.Unavailablef("cannot lock image %s: %w", name, err)
		}
		return &Ref{Image: rec.Image, Root: s.path("roots", rec.rootID(), "fs"), lock: lock, store: s, rec: rec}, nil
	}
	return nil, errdefs.Unavailablef("the files of image %s are missing from %s; pull or import it again", name, s.dir)
}
