package review

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/sable/sable/internal/host/safefs"
)

// The steps in this file each change one entry of the host's. An entry is made
// under a temporary name and then renamed, so no reader sees half of it, and
// nothing is written through a link, hard or symbolic.

// beforeWrite is called before each step that changes the disk. Tests replace
// it, to see what a kill would leave there, or to fail a step that needs room.
var beforeWrite = func(needsRoom bool) error { return nil }

// folderOf returns the folder that c's entry is in.
func (a *applier) folderOf(c *Change) hostFolder {
	w, rel := a.host.walker(c.Path)
	return hostFolder{w, path.Dir(rel)}
}

// stage makes c's new entry under its temporary name in a folder at or above its own.
// old is the host's entry that it is to replace, or nil.
func (a *applier) stage(c *Change, in hostFolder, old fs.FileInfo) error {
	if _, done := a.staged[c]; done {
		return nil
	}
	dir, err := in.walker.To(in.rel)
	if err != nil {
		return err
	}
	like, temp := old, a.tempName(c)
	if like == nil {
		if like, err = dir.Stat("."); err != nil {
			return err
		}
	}
	if err := beforeWrite(true); err != nil {
		return err
	}
	switch {
	case a.moveBack(c, dir):
		a.staged[c], a.touched[in] = in, true
		return nil
	case c.New.isLink():
		err = dir.Symlink(filepath.FromSlash(string(c.New.Link)), temp)
	case c.New.isDir():
		if err = dir.Mkdir(temp, 0o700); err == nil {
			err = chmodFolder(dir, temp, c.New.Mode, like) // as mkdir inherits the set-group-id bit
		}
	default:
		err = a.write(c, dir, temp, old)
		if errors.Is(err, syscall.ENOSPC) && dir.Remove(temp) == nil && a.linkInstead(c, dir, temp) {
			err = nil
		}
	}
	if err == nil {
		owner := factsOf(like)
		err = giveTo(dir, temp, owner.uid, owner.gid)
	}
	if err != nil {
		_ = dir.Remove(temp) // it may not exist
		return err
	}
	a.staged[c], a.touched[in] = in, true
	return nil
}

func (a *applier) write(c *Change, dir *os.Root, name string, old fs.FileInfo) (err error) {
	var from dirEntry
	copyTo := func(w io.Writer) (string, error) { return safefs.Sum(w, bytes.NewReader(c.content), c.New.Size) }
	if c.content == nil {
		if from, err = a.contents.find(c); err != nil {
			return err
		}
		copyTo = from.sum
	}
	file, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	var sum string
	if err = beforeWrite(true); err == nil {
		sum, err = copyTo(file)
	}
	if err == nil && sum != c.New.SHA256 {
		err = errDamaged
	}
	if err == nil {
		_, rel := a.host.walker(c.Path)
		err = keepAttributes(file, dir, path.Base(rel), old)
	}
	if err == nil && old == nil && a.movesBack != nil { // a deleted file was kept with its own
		err = keepAttributes(file, from.dir, from.name, from.info)
	}
	if err == nil {
		err = file.Chmod(c.New.Mode & keptBits)
	}
	if err == nil && !a.lazy && a.flush.due() {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return setTime(c, dir, name)
}

func setTime(c *Change, dir *os.Root, name string) error {
	if c.New.MTime == 0 {
		return nil
	}
	return dir.Chtimes(name, time.Time{}, time.Unix(0, c.New.MTime))
}

// linkInstead is for a disk that has no room for a copy of c's file. It links to one that is on that
// disk and about to be deleted: the file that the code moved, or the stored one. A copy
// is the rule, since only a new file inherits its folder's access lists and labels.
func (a *applier) linkInstead(c *Change, dir *os.Root, name string) bool {
	link := link
	if a.movesBack != nil {
		link = linkAny // an original has a name in the store too
	}
	try := func(from dirEntry, err error) bool {
		if err != nil || from.info == nil || link(from, dir, name) != nil {
			return false
		}
		made := dirEntry{dir: dir, name: name, mayChmod: true}
		made.info, _ = dir.Lstat(name)
		sum, err := made.sum(io.Discard)
		if err == nil && sum == c.New.SHA256 && syncFile(dir, name) == nil && setTime(c, dir, name) == nil && dir.Chmod(name, c.New.Mode&keptBits) == nil {
			return true
		}
		_ = dir.Remove(name) // the caller reports the full disk
		return false
	}
	for _, source := range a.contents.originals[c.New.SHA256] {
		if source.New == nil && source.Old.Mode == c.New.Mode && a.attempted[source] && try(a.contents.host.find(source.Path)) {
			return true
		}
	}
	return try(a.contents.blobs.find(Name(c.blob("new"))))
}

// place gives c's new entry its name. It stages it first, unless that has been done.
func (a *applier) place(c *Change, at dirEntry) error {
	own := a.folderOf(c)
	if _, done := a.staged[c]; !done {
		if err := a.stage(c, own, at.info); err != nil {
			return err
		}
	}
	if err := a.unstage(c, own, at.name, at.unchanged); err != nil {
		return err
	}
	a.applied[c], _ = at.dir.Lstat(at.name) // the host may have removed it already
	return nil
}

// unstage renames c's staged entry to a name in the folder that the walker is in, if free reports that the name is still available.
func (a *applier) unstage(c *Change, to hostFolder, name string, free func() bool) error {
	if err := beforeWrite(false); err != nil {
		return err
	}
	if !free() { // writing took time
		return ErrConflict
	}
	from := a.staged[c]
	if err := rename(to.walker.Held(from.rel), a.tempName(c), to.walker.Held(to.rel), name); err != nil {
		return err
	}
	to.walker.learn(path.Join(to.rel, name))
	delete(a.staged, c)
	a.touched[from], a.touched[to] = true, true
	return nil
}

// placeBeside writes the code's version of an entry next to the host's, which stays.
func (a *applier) placeBeside(c *Change) error {
	own := a.folderOf(c)
	_, rel := a.host.walker(c.Path)
	at, err := own.walker.find(Name(rel + a.asideSuffix(c)))
	if err != nil || at.info != nil {
		return cmp.Or(err, ErrConflict)
	}
	if err := a.stage(c, own, nil); err != nil {
		return err
	}
	aside := &Change{Path: c.Path + Name(a.asideSuffix(c)), New: c.New}
	if err := a.recorder.before(aside, at); err != nil {
		return err
	}
	if err := a.unstage(c, own, at.name, at.unchanged); err != nil {
		return err
	}
	a.recorder.after(aside.Path, c.New)
	return nil
}

func (a *applier) clear(c *Change, at dirEntry) error {
	if at.info == nil {
		return nil
	}
	if err := beforeWrite(false); err != nil {
		return err
	}
	if !at.unchanged() {
		return ErrConflict
	}
	switch err := at.dir.Remove(at.name); {
	case errors.Is(err, fs.ErrExist):
		return ErrNotEmpty
	case err != nil:
		return err
	}
	a.touched[a.folderOf(c)] = true
	if c.New == nil {
		a.applied[c] = nil
	}
	return nil
}

func (a *applier) chmod(c *Change, at dirEntry) error {
	if err := chmodFolder(at.dir, at.name, c.New.Mode, at.info); err != nil {
		return err
	}
	a.applied[c], _ = at.dir.Lstat(at.name) // the host may have removed it already
	return nil
}

// chmodFolder gives a folder a mode, and the set-group-id bit of like.
func chmodFolder(dir *os.Root, name string, mode fs.FileMode, like fs.FileInfo) error {
	if runtime.GOOS == "windows" { // its folders have no modes
		return nil
	}
	return dir.Chmod(name, mode&keptBits|like.Mode()&fs.ModeSetgid)
}
