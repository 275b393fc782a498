package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/config/quantity"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/owner"
)

const (
	defaultStorage = 10 << 30
	// blockSize is what each file and folder counts for at least.
	blockSize = 4096
)

func (sh *shelf) imagePrefix() string { return owner.Template(sh.id, "") }

func (from *origin) imageName() string { return from.shelf.imagePrefix() + from.build.ID }

// holdImage keeps a build's image until release, whatever becomes of its tags.
func (from *origin) holdImage() (_ *image.Ref, err error) {
	store, err := image.Default()
	if err != nil {
		return nil, err
	}
	held, err := store.Acquire(from.imageName())
	if errors.Is(err, image.ErrNotFound) {
		err = errdefs.Classf(ErrNoTemplate, "the files of that build of %s have been removed; try again, or build it again", from.built.Name)
	}
	return held, err
}

// contents says what a build's image holds. The tenant's cache of steps is nothing but these, so it
// keeps no layer that the tenant is not charged for, and goes when they do.
type contents struct {
	Format int `json:"format"`
	// Sizes has the bytes of each layer that the tenant has brought, by ID.
	Sizes map[string]int64        `json:"sizes"`
	Steps map[string]build.Cached `json:"steps"`
}

// contents is empty for a build that has none.
func (sh *shelf) contents(build string) (c contents) {
	data, _ := os.ReadFile(sh.path(contentsFolder, build))
	if json.Unmarshal(data, &c) != nil {
		return contents{}
	}
	return c
}

// writeContents needs the lock.
func (sh *shelf) writeContents(build string, c contents) error {
	data, err := json.Marshal(c)
	if err == nil {
		err = lockfile.Replace(sh.path(contentsFolder, build), sh.path("next"), data)
	}
	return storageError(err)
}

// used returns the bytes that count against max_storage. A layer that several builds share counts once.
func (sh *shelf) used() (bytes int64) {
	for _, folder := range []string{recordsFolder, logsFolder, contentsFolder, uploadsFolder, partsFolder} {
		for _, name := range sh.names(folder) {
			if info, err := os.Lstat(sh.path(folder, name)); err == nil { // or it has just gone
				bytes += max(info.Size(), blockSize)
			}
		}
	}
	sizes := map[string]int64{}
	for _, build := range sh.names(contentsFolder) {
		maps.Copy(sizes, sh.contents(build).Sizes)
	}
	for _, size := range sizes {
		bytes += size
	}
	return bytes
}

func (s *Service) maxStorage(c Caller) int64 {
	return cmp.Or(s.tenant(c.Tenant).entry.MaxStorage, defaultStorage)
}

func (s *Service) errStorage(c Caller) error {
	return errdefs.Classf(ErrQuota, "that would take your templates past your storage quota of %s; delete a template or a tag, or ask the operator to raise max_storage",
		quantity.FormatSize(s.maxStorage(c)))
}

// checkStorage refuses that many more bytes, unless both the tenant's quota and the server's disk have room.
func (s *Service) checkStorage(c Caller, sh *shelf, more int64) error {
	if more > s.maxStorage(c)-sh.used() {
		return s.errStorage(c)
	} else if more > s.diskRoom() {
		return errNoDiskRoom()
	}
	return nil
}

// diskRoom is what may be written before the disk of SABLE_HOME is nearly full.
func (s *Service) diskRoom() int64 {
	space, err := s.disk.measure()
	if err != nil || space.Total == 0 { // some file systems do not say
		return math.MaxInt64
	}
	return space.Free - lowMark(space.Total)
}

func errNoDiskRoom() error {
	return errdefs.Classf(ErrServerDisk, "the disk of the server's SABLE_HOME has no room for that; ask the operator to free some space")
}

// keepsImage is true of the builds that run or have a tag. The latest to end keeps the steps that it got through, if it failed.
func (t *Built) keepsImage(b *Build) bool {
	if b.Status == BuildBuilding || len(t.TagsOf(b.ID)) > 0 {
		return true
	}
	later := t.Builds[slices.Index(t.Builds, b)+1:]
	return b.Partial && !slices.ContainsFunc(later, (*Build).ended)
}

// sweep removes all that no record needs. An image that a sandbox still has waits for a later sweep.
func (sh *shelf) sweep(ctx context.Context) error {
	store, err := image.Default()
	if err != nil {
		return err
	}
	return sh.locked(ctx, func() error {
		all, err := sh.all()
		if err != nil {
			return err
		}
		needed := map[string]bool{}
		for _, t := range all {
			t.trim()
			for key := range t.Uploads {
				needed[sh.path(uploadsFolder, key)] = true
			}
			for _, b := range t.Builds {
				needed[sh.path(logsFolder, b.ID)], needed[sh.path(contentsFolder, b.ID)] = true, t.keepsImage(b)
			}
		}
		images, err := store.List()
		if err != nil {
			return err
		}
		for _, img := range images {
			if build, ours := strings.CutPrefix(img.Name, sh.imagePrefix()); ours && !needed[sh.path(contentsFolder, build)] {
				needed[sh.path(contentsFolder, build)] = store.Remove(ctx, img.Name) != nil
			}
		}
		return sh.removeFiles(needed)
	})
}

// removeFiles removes those that are neither needed nor locked.
func (sh *shelf) removeFiles(needed map[string]bool) (err error) {
	for _, folder := range []string{logsFolder, contentsFolder, uploadsFolder} {
		for _, name := range sh.names(folder) {
			if file := sh.path(folder, name); !needed[file] {
				err = errors.Join(err, os.Remove(file))
			}
		}
	}
	for _, folder := range []string{runningFolder, partsFolder} {
		for _, lock := range lockfile.Abandoned(sh.path(folder), "") {
			err = errors.Join(err, lockfile.Remove(lock))
		}
	}
	return err
}

func (s *Service) sweepShelf(id string) {
	sh, err := shelfAt(id)
	if err == nil && sh.names("") != nil { // a tenant that has built nothing has none
		err = sh.sweep(context.Background())
	}
	if err != nil {
		s.log.Warn("what built templates no longer need could not be removed", "error", err)
	}
}

// sweepShelves cleans up after killed servers, and after the sandboxes that outlived their builds.
func (s *Service) sweepShelves() {
	home, _ := statedir.Home() // the server has started with it
	shelves, _ := os.ReadDir(filepath.Join(home, shelvesFolder))
	for _, sh := range shelves {
		s.sweepShelf(sh.Name())
	}
	if len(shelves) > 0 {
		collectImages()
	}
}

func (s *Service) keepSweepingShelves() {
	s.sweepShelves()
	next := time.Now().Add(time.Hour)
	s.poll(func() time.Duration {
		if time.Now().After(next) {
			s.sweepShelves()
		}
		return time.Hour
	})
}

// collectImages frees the layers that never got a name.
func collectImages() {
	if store, err := image.Default(); err == nil {
		_ = store.Collect() // the next one tries again
	}
}
