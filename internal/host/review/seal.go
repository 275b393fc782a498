package review

import (
	"errors"
	"io"
	"os"
	"slices"
	"strconv"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/host/review/gitpatch"
	"github.com/sable/sable/internal/workspace/policy"
)

func (c *Change) blob(side string) string { return strconv.Itoa(c.Blob) + "." + side }

// seal turns the view into a manifest and blobs. The view is not changed before
// the manifest is on the disk, so a seal that was cut short can be done again.
func (s *Set) seal() error {
	if err := errors.Join(cleanup.RemoveTree(s.dir, blobsDir), s.compare()); err != nil || len(s.Changes) == 0 {
		return err
	}
	if err := s.dir.Mkdir(blobsDir, 0o700); err != nil {
		return err
	}
	if err := s.keepContents(); err != nil {
		return err
	}
	if err := syncFile(s.dir, headerFile); err != nil {
		return err
	}
	if err := save(s.dir, changesFile, &s.manifest); err != nil {
		return err
	}
	if slices.ContainsFunc(s.Changes, func(c *Change) bool { return c.Flag == FlagUnread }) {
		return nil // it is the only place that has them
	}
	return errors.Join(cleanup.RemoveTree(s.dir, viewDir), cleanup.RemoveTree(s.dir, layersDir), cleanup.RemoveTree(s.dir, baselineFile))
}

func (s *Set) keepContents() (err error) {
	blobs, err := s.dir.OpenRoot(blobsDir)
	if err != nil {
		return err
	}
	defer blobs.Close()
	view, err := s.openViews(true)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, view.close()) }()
	host := s.openWhatIsLeft()
	defer host.close()
	var flush flusher
	for i, c := range s.Changes {
		c.Blob = i + 1
		if !c.New.isFile() || c.Flag == FlagUnread {
			continue
		}
		at, err := view.find(c.Path)
		if err != nil {
			return err
		}
		folder, rel := locate(s.folders(), c.Path)
		if s.dir.Link(s.filesOf(folder)+"/"+rel, blobsDir+"/"+c.blob("new")) != nil {
			err = keepCopy(at, blobs, c.blob("new"))
		}
		if err == nil {
			err = flush.sync(blobs, c.blob("new"))
		}
		if err != nil {
			return err
		}
		// With this a patch still shows the code's edit alone after the host has made its own.
		if c.place.Sight == policy.Shown && c.Old.isFile() && c.Old.SHA256 != "" && (c.Old.Size <= gitpatch.MaxText || c.gitPart() == index) {
			if at, err := host.find(c.Path); err == nil {
				_ = keepCopy(at, blobs, c.blob("old")) // it is checked when it is used
			}
		}
	}
	return errors.Join(syncFolder(blobs), flush.finish(blobs))
}

func keepCopy(at dirEntry, dir *os.Root, name string) error {
	source, err := at.open()
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, source, at.info.Size())
	return errors.Join(err, file.Close())
}

func syncFile(dir *os.Root, name string) error {
	at, err := newWalker(dir, 0o500).find(Name(name))
	if err != nil {
		return err
	}
	file, err := at.open()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); !errors.Is(err, os.ErrPermission) { // Windows syncs only what is open for writing
		return err
	}
	return nil
}
