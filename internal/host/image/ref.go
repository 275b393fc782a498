package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
)

// Ref keeps an image's root in place until Release, or until the process ends.
type Ref struct {
	Image
	// Root shares its files with other images, so it must be mounted read-only.
	// Any uid can read all of it, but only the store's owner can reach it by this path.
	Root string
	lock *os.File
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
		return &Ref{Image: rec.Image, Root: s.path("roots", rec.rootID(), "fs"), lock: lock}, nil
	}
	return nil, errdefs.Unavailablef("the files of image %s are missing from %s; pull or import it again", name, s.dir)
}
