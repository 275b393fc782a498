package service

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/image/owner"
)

// A shelf is where one tenant's built templates are kept: SABLE_HOME/templates/ID, by its ID as an owner of images.
// Several servers may share it, and any may be killed. The files of builds are in the image store.
//
//	lock           held through each change; a reader needs none
//	records/ID     a Built, which is replaced in one step
//	logs/BUILD     a build's log
//	contents/BUILD what its image holds, for the cache and the quota
//	running/BUILD  locked by the server that runs the build
//	uploads/KEY    an upload
//	parts/RANDOM   an upload that has not all come, locked by the server that takes it
type shelf struct{ dir, id string }

const (
	shelvesFolder  = "templates"
	recordsFolder  = "records"
	logsFolder     = "logs"
	contentsFolder = "contents"
	runningFolder  = "running"
	uploadsFolder  = "uploads"
	partsFolder    = "parts"

	builtFormat = 1
	// maxWait is how long a build may wait for its recipe.
	maxWait = 2 * time.Hour
	cutOff  = "the server stopped while it ran the build; build the template again"
)

// shelfOf makes nothing. The operator of a private service has none.
func (s *Service) shelfOf(tenant string) (*shelf, error) {
	if s.operator != nil {
		return nil, errdefs.Unsupportedf("only `sable serve` keeps built templates; build an image with `sable image build`")
	}
	return shelfAt(owner.ID(tenant))
}

func shelfAt(id string) (*shelf, error) {
	home, err := statedir.Home()
	return &shelf{filepath.Join(home, shelvesFolder, id), id}, err
}

func (sh *shelf) path(elem ...string) string { return filepath.Join(sh.dir, filepath.Join(elem...)) }

// idOf returns the ID that a template of that name has, or would have.
func (sh *shelf) idOf(name string) string { return hashOf(sh.id + "/" + name)[:20] }

// names lists one of its folders. One that cannot be listed cannot be written either.
func (sh *shelf) names(folder string) (names []string) {
	entries, _ := os.ReadDir(sh.path(folder))
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func storageError(err error) error {
	if err == nil {
		return nil
	}
	return errdefs.Unavailablef("cannot keep built templates: %w; ask the operator to check SABLE_HOME", err)
}

func (sh *shelf) locked(ctx context.Context, change func() error) error {
	if _, err := statedir.Dir(filepath.Join(shelvesFolder, sh.id)); err != nil {
		return err
	}
	for _, folder := range []string{recordsFolder, logsFolder, contentsFolder, runningFolder, uploadsFolder, partsFolder} {
		if err := os.MkdirAll(sh.path(folder), 0o700); err != nil {
			return storageError(err)
		}
	}
	lock, err := lockfile.Lock(ctx, sh.path("lock"))
	if err != nil {
		return storageError(err)
	}
	defer lock.Close()
	return change()
}

// find returns the template that has that name or ID, or nil.
func (sh *shelf) find(nameOrID string) (*Built, error) {
	t, err := sh.read(sh.idOf(nameOrID))
	if t == nil && err == nil && len(nameOrID) == len(sh.idOf("")) {
		return sh.read(nameOrID)
	}
	return t, err
}

// read returns nil if there is no such record. A build that nobody will finish reads as an error.
func (sh *shelf) read(id string) (*Built, error) {
	// A build is locked before it is recorded as running, and until its end is recorded.
	var abandoned []string
	for {
		t, err := sh.decode(id)
		if t == nil {
			return nil, err
		}
		sure := true
		for _, b := range t.Builds {
			switch {
			case b.Status == BuildWaiting && time.Since(b.Created) > maxWait:
				b.fail("", "the build was never started; build the template again")
			case b.Status != BuildBuilding:
			case slices.Contains(abandoned, b.ID):
				b.fail("", cutOff)
			case !sh.isRunning(b.ID): // it may have just ended
				abandoned, sure = append(abandoned, b.ID), false
			}
		}
		if sure {
			return t, nil
		}
	}
}

func (sh *shelf) isRunning(build string) bool {
	held, err := lockfile.IsHeld(sh.path(runningFolder, build))
	return held || err != nil && !errors.Is(err, fs.ErrNotExist)
}

func (sh *shelf) decode(id string) (*Built, error) {
	file := sh.path(recordsFolder, id)
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, storageError(err)
	}
	t := new(Built)
	err = json.Unmarshal(data, t)
	switch {
	case t.Format > builtFormat:
		return nil, errdefs.Unavailablef("the template's record has format %d, and this Sable reads up to %d; ask the operator to upgrade it", t.Format, builtFormat)
	case err != nil || t.ID != id || t.Tags == nil || t.Uploads == nil || len(t.Builds) == 0 || slices.Contains(t.Builds, nil):
		return nil, errdefs.Unavailablef("the template's record is damaged; ask the operator to delete %s", file)
	}
	return t, nil
}

// all returns the templates, oldest first.
func (sh *shelf) all() (all []*Built, err error) {
	for _, id := range sh.names(recordsFolder) {
		t, err := sh.read(id)
		if err != nil {
			return nil, err
		} else if t != nil {
			all = append(all, t)
		}
	}
	slices.SortFunc(all, func(a, b *Built) int { return a.Created.Compare(b.Created) })
	return all, nil
}

// write needs the lock.
func (sh *shelf) write(t *Built) error {
	t.trim()
	data, err := json.Marshal(t)
	if err == nil {
		err = lockfile.Replace(sh.path(recordsFolder, t.ID), sh.path("next"), data)
	}
	return storageError(err)
}

// change writes a template as edit leaves it, unless that fails.
func (sh *shelf) change(ctx context.Context, nameOrID string, edit func(*Built) error) error {
	return sh.locked(ctx, func() error {
		t, err := sh.find(nameOrID)
		if err != nil {
			return err
		} else if t == nil {
			return errNoBuilt()
		}
		if err := edit(t); err != nil {
			return err
		}
		return sh.write(t)
	})
}
