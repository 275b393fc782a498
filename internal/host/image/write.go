package image

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
)

// write runs change while the collector is kept out, and collects afterwards.
func (s *Store) write(ctx context.Context, change func() error) error {
	if err := s.create(); err != nil {
		return err
	}
	lock, err := lockfile.Share(ctx, s.path("lock"))
	if err != nil {
		return err
	}
	if _, err = os.Stat(s.path("version")); errors.Is(err, fs.ErrNotExist) {
		err = s.replaceFile(s.path("version"), []byte(formatVersion+"\n"))
	}
	if err == nil {
		err = change()
	}
	_ = lock.Close()
	// The change stands whether or not this works, and the next one tries again.
	if err == nil || errors.Is(err, errdefs.ErrInvalid) {
		_ = s.collect()
	} else { // whole layers stay, for another attempt
		_ = s.collectIn("roots", "tmp")
	}
	return err
}

func (s *Store) create() error {
	if runtime.GOOS != "linux" {
		return errdefs.Unsupportedf("the image store serves only back ends on Linux; here, use `docker pull` and {Backend} docker")
	}
	if err := s.checkVersion(); err != nil {
		return err
	}
	for _, dir := range []string{"names", "layers", "roots", "tmp"} {
		if err := os.MkdirAll(s.path(dir), 0o700); err != nil {
			return errdefs.Unavailablef("cannot create the image store: %w; set SABLE_HOME to a folder that you can write", err)
		}
	}
	return errors.Join(os.Chmod(s.dir, 0o700), os.WriteFile(s.path("lock"), nil, 0o600))
}

// ensure makes the folder kind/id with build, unless it exists. Of several
// callers, one builds while the others wait.
func (s *Store) ensure(ctx context.Context, kind, id string, build func(dir string) error) error {
	work, final := s.path("tmp", kind+"-"+id), s.path(kind, id)
	lock, err := lockfile.Lock(ctx, work+".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(final); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := build(work); err != nil {
		return err
	}
	if err := s.flush(work); err != nil {
		return err
	}
	return os.Rename(work, final)
}

// store names the image that gather describes, once gather has stored its layers.
func (s *Store) store(ctx context.Context, name Name, gather func() (record, error)) (img Image, err error) {
	err = s.write(ctx, func() error {
		rec, err := gather()
		if err == nil {
			rec.Name = name.Short
			img, err = s.commit(ctx, rec)
		}
		return err
	})
	return img, err
}

// commit builds the root of an image whose layers are stored, and then names it.
func (s *Store) commit(ctx context.Context, rec record) (Image, error) {
	t := newTree(s.limits)
	for _, id := range rec.Layers {
		if err := t.applyStored(ctx, s.path("layers", id)); err != nil {
			return Image{}, err
		}
	}
	err := s.ensure(ctx, "roots", rec.rootID(), func(dir string) error { return t.writeRoot(ctx, dir) })
	if err != nil {
		return Image{}, err
	}
	rec.Size, rec.Added = t.budget.bytes.Load(), time.Now().UTC().Truncate(time.Second)
	rec.Env = append([]string{}, rec.Env...)
	data, err := json.Marshal(rec)
	if err != nil {
		return Image{}, err
	}
	return rec.Image, s.replaceFile(s.path("names", hashOf(rec.Name)), data)
}

func (s *Store) replaceFile(path string, data []byte) error {
	return lockfile.Replace(path, s.path("tmp", rand.Text()), data)
}

func flushFileSystem(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return lockfile.SyncAll(f)
}
