package image

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
)

// withoutCollector runs work while the collector is kept out, and collects afterwards.
func (s *Store) withoutCollector(ctx context.Context, work func() error) error {
	if err := s.create(); err != nil {
		return err
	}
	err := s.shareLock(ctx, work)
	// The work stands whether or not this works, and the next one tries again.
	if err == nil || errors.Is(err, errdefs.ErrInvalid) {
		_ = s.collect()
	} else { // whole layers stay, for another attempt
		_ = s.collectIn("roots", "tmp")
	}
	return err
}

// shareLock runs work while the collector is kept out.
func (s *Store) shareLock(ctx context.Context, work func() error) error {
	lock, err := lockfile.Share(ctx, s.path("lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	return work()
}

func (s *Store) create() error {
	if runtime.GOOS != "linux" {
		return errdefs.Unsupportedf("the image store serves only back ends on Linux; here, use `docker pull` and {Backend} docker")
	}
	if err := s.checkVersion(); err != nil {
		return err
	}
	for _, dir := range []string{"names", "configs", "layers", "roots", "lowers", "steps", "builds", "tmp"} {
		if err := os.MkdirAll(s.path(dir), 0o700); err != nil {
			return errdefs.Unavailablef("cannot create the image store: %w; set SABLE_HOME to a folder that you can write", err)
		}
	}
	return errors.Join(os.Chmod(s.dir, 0o700), os.WriteFile(s.path("lock"), nil, 0o600))
}

// ensure makes the folder kind/id with build, unless it exists. Of several
// callers, one builds while the others wait.
func (s *Store) ensure(ctx context.Context, kind, id string, build func(dir string) error) error {
	work, final := s.path("tmp", kind+"-"+strings.ReplaceAll(id, "/", "-")), s.path(kind, id)
	lock, err := lockfile.Lock(ctx, work+".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(final); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := removeAll(work); err != nil {
		return err
	}
	defer removeAll(work) //nolint:errcheck // the collector tries again
	if err := build(work); err != nil {
		return err
	}
	if err := s.flush(work); err != nil {
		return err
	}
	return os.Rename(work, final)
}

// store names the image that gather describes, once gather has stored its layers.
func (s *Store) store(ctx context.Context, name Name, gather func() (draft, error)) (img Image, err error) {
	err = s.withoutCollector(ctx, func() error {
		d, err := gather()
		if err == nil {
			d.Name = name.Short
			img, err = s.commit(ctx, d)
		}
		return err
	})
	return img, err
}

// commit builds the root of an image whose layers are stored, and then names it.
func (s *Store) commit(ctx context.Context, d draft) (Image, error) {
	rec := d.record
	rec.Format, rec.ConfigID = format, hashOf(string(d.config))
	t, err := s.treeOf(ctx, rec)
	if err != nil {
		return Image{}, err
	}
	rec.User, rec.Note = t.chooseUser(d.isRootTarball)
	if rec.Note == "" && hasOneID(d.config) {
		rec.Note = oneIDNote + "; run it with a writable root, and get subordinate ids to export or push it"
	}
	if rec.User != codeID {
		if err := s.replaceFile(s.path("layers", layerFolder(rec.Layers[0]), packerFile), []byte(strconv.Itoa(rec.User))); err != nil {
			return Image{}, err
		}
	}
	err = s.ensure(ctx, "roots", rec.rootID(), func(dir string) error {
		if err := beginRoot(dir, rec.layerFolders()); err != nil {
			return err
		}
		return t.writeScratchList(dir, rec.User)
	})
	if err == nil && !d.isBuilt {
		err = s.ensureView(ctx, rec, func() (*tree, error) { return t, nil })
	}
	if err != nil {
		return Image{}, err
	}
	rec.Size, rec.Added = t.budget.bytes.Load(), time.Now().UTC().Truncate(time.Second)
	rec.Env = append([]string{}, rec.Env...)
	data, err := json.Marshal(rec)
	if err != nil {
		return Image{}, err
	}
	if err := s.replaceFile(s.path("configs", rec.ConfigID), d.config); err != nil {
		return Image{}, err
	}
	if err := s.raiseVersion(); err != nil {
		return Image{}, err
	}
	return rec.Image, s.replaceFile(s.path("names", hashOf(rec.Name)), data)
}

// raiseVersion shuts out an earlier Sable, whose collector would take the parts of a
// later image for litter. It comes last, so that a failed pull leaves the store to that Sable.
func (s *Store) raiseVersion() error {
	version := strconv.Itoa(format) + "\n"
	if now, _ := os.ReadFile(s.path("version")); string(now) == version {
		return nil
	}
	if err := s.checkVersion(); err != nil {
		return err
	}
	return s.replaceFile(s.path("version"), []byte(version))
}

func (s *Store) replaceFile(path string, data []byte) error {
	return lockfile.Replace(path, s.path("tmp", rand.Text()), data)
}

// fewEntries is the most that are flushed one by one. A whole file system is quicker for many, but waits for what others have written too.
const fewEntries = 256

func flushFileSystem(dir string) error {
	var few []string
	err := filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && (e.IsDir() || e.Type().IsRegular()) { // any other is all in its folder
			few = append(few, path)
		}
		if len(few) > fewEntries {
			return errors.ErrUnsupported
		}
		return err
	})
	if err == nil {
		var group errgroup.Group
		group.SetLimit(32) // a journal commits those that wait together
		for _, path := range few {
			group.Go(func() error { return withOpen(path, (*os.File).Sync) })
		}
		err = group.Wait()
	}
	if err == nil {
		return nil
	}
	return withOpen(dir, lockfile.SyncAll) // which also serves for what this user cannot open
}

func withOpen(path string, do func(*os.File) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return do(f)
}
