package mirror

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/nolink"
)

// conflictMark and a few letters are added to the name of the sandbox's version of a file in conflict.
const conflictMark = ".sable-conflict-"

// maxUnlisted bounds the folders that are made though the guest never listed
// them, as it does not list those that a back end made on the way to a mount.
const maxUnlisted = 64

var (
	errConflict = errors.New("the host changed it too")
	errKept     = errors.New("it may have been moved to a file that could not be copied")
	errNoParent = errors.New("its folder was not copied")
)

// apply carries out the changes: deletions first, unless some content is missing.
func (m *Mirror) apply(changes []*change, whole bool) {
	for _, f := range m.folders {
		for _, deleting := range []bool{true, false} {
			way := nolink.Way{Root: f.root, Step: nolink.Descend}
			if !deleting {
				way.Step = f.reach
			}
			for _, c := range changes {
				if c.folder != f || c.deleted() != deleting || c.isFile() && c.data == nil {
					continue
				}
				err := errKept
				if whole || !deleting {
					err = f.apply(&way, c)
				}
				if err != nil {
					m.miss(string(c.Path), c.Change, nolink.Bare(err))
				}
			}
			_ = way.Back() // only a Leave can fail
		}
	}
}

func (f *folder) apply(way *nolink.Way, c *change) error {
	name := path.Base(c.rel)
	dir, err := way.To(path.Dir(c.rel))
	var info fs.FileInfo
	if err == nil {
		info, err = dir.Lstat(name)
	}
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing && c.deleted():
		delete(f.agreed, c.rel)
		return nil
	case err != nil && (!missing || dir == nil):
		return err
	case c.deleted():
		return f.remove(dir, c.rel, info)
	case c.Mode.IsDir():
		return f.makeFolder(dir, c, info)
	}
	content := cmp.Or(c.sum, string(c.Target))
	if !missing {
		has, err := contentOf(dir, name, info)
		switch same := err == nil && info.Mode().Type() == c.Mode.Type() && has == content; {
		case err == nil && !info.IsDir() && f.asAgreed(c.rel, info, has):
			if same && info.Mode().Perm() == filePerm(c) {
				return nil
			}
		case same && f.adoptable(dir, c.rel, info):
			f.agreed[c.rel] = newRecord(info, has)
			return nil
		default:
			delete(f.agreed, c.rel) // so the next push brings the host's version
			return cmp.Or(f.write(dir, name+conflictMark+strings.ToLower(rand.Text()[:6]), c, nil), errConflict)
		}
	}
	if err := f.write(dir, name, c, info); err != nil {
		return err
	}
	if info, err = dir.Lstat(name); err == nil {
		f.agreed[c.rel] = newRecord(info, content)
	}
	return err
}

// asAgreed reports whether the host has left an entry's content alone.
func (f *folder) asAgreed(rel string, info fs.FileInfo, content string) bool {
	agreed := f.agreed[rel]
	return agreed != nil && agreed.info.Mode().Type() == info.Mode().Type() && agreed.content == content
}

// adoptable reports whether an entry that the host made may be taken for the
// sandbox's. Where names ignore case, it could be a masked one spelled otherwise.
func (f *folder) adoptable(dir *os.Root, rel string, info fs.FileInfo) bool {
	entries, _ := nolink.List(dir)
	if !slices.ContainsFunc(entries, func(e fs.FileInfo) bool { return e.Name() == path.Base(rel) }) {
		return false
	}
	f.judge(rel, info)
	return !f.locked(rel)
}

func (f *folder) remove(dir *os.Root, rel string, info fs.FileInfo) error {
	content, err := contentOf(dir, path.Base(rel), info)
	unchanged := f.asAgreed(rel, info, content)
	delete(f.agreed, rel) // if it stays, the next push restores it
	switch {
	case err != nil:
		return err
	case !unchanged:
		return errConflict
	}
	return dir.Remove(path.Base(rel))
}

// reach is a way's step for writing. It makes a folder again if the host has
// removed it meanwhile.
func (f *folder) reach(dir *os.Root, rel string) (*os.Root, error) {
	name, agreed := path.Base(rel), f.agreed[rel]
	info, err := dir.Lstat(name)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && agreed != nil && agreed.info.IsDir():
		return f.mkdir(dir, rel, agreed.info.Mode())
	case missing && f.unlisted < maxUnlisted:
		f.unlisted++
		return f.mkdir(dir, rel, 0o755)
	case err != nil:
		return nil, errNoParent
	case !info.IsDir() || (agreed == nil || !os.SameFile(info, agreed.info)) && !f.adoptable(dir, rel, info):
		return nil, errNoParent
	}
	return nolink.Enter(dir, name, info)
}

func (f *folder) makeFolder(dir *os.Root, c *change, info fs.FileInfo) (err error) {
	var sub *os.Root
	switch agreed := f.agreed[c.rel]; {
	case info == nil:
		sub, err = f.mkdir(dir, c.rel, c.Mode)
	case !info.IsDir() || (agreed == nil || !os.SameFile(info, agreed.info)) && !f.adoptable(dir, c.rel, info):
		delete(f.agreed, c.rel)
		return errors.New("the host has something else of that name")
	default:
		if sub, err = nolink.Enter(dir, path.Base(c.rel), info); err == nil {
			err = f.settle(sub, c.rel, c.Mode, false)
		}
	}
	if sub != nil {
		sub.Close()
	}
	return err
}

func (f *folder) mkdir(dir *os.Root, rel string, mode fs.FileMode) (*os.Root, error) {
	if err := dir.Mkdir(path.Base(rel), 0o700); err != nil {
		return nil, err
	}
	sub, err := nolink.Descend(dir, rel)
	if err != nil {
		return nil, err
	}
	if err := f.settle(sub, rel, mode, true); err != nil {
		sub.Close()
		return nil, err
	}
	return sub, nil
}

// settle gives a folder its mode, and records it. Its owner keeps full access,
// or the next changes could not be applied.
func (f *folder) settle(dir *os.Root, rel string, mode fs.FileMode, made bool) error {
	file, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil && made {
		err = giveTo(f.ID, file.Chown)
	}
	if want := mode.Perm() | 0o700; err == nil && want != info.Mode().Perm() && runtime.GOOS != "windows" {
		if err = file.Chmod(want | info.Mode()&(fs.ModeSetgid|fs.ModeSticky)); err == nil {
			info, err = file.Stat()
		}
	}
	if err == nil {
		f.agreed[rel] = newRecord(info, "")
	}
	return err
}

// filePerm has no set-id bits, and lets the owner read.
func filePerm(c *change) fs.FileMode { return c.Mode.Perm() | 0o400 }

// write makes a file or a link under another name, and renames it. So no reader
// sees half of it, and nothing is written through a link, hard or symbolic.
// old is the entry that it replaces, if any.
func (f *folder) write(dir *os.Root, name string, c *change, old fs.FileInfo) (err error) {
	owner, temp := f.ID, ".sable-"+strings.ToLower(rand.Text())
	if old != nil {
		owner = mounts.IdentityOf(old)
	}
	if c.isFile() {
		err = writeFile(dir, temp, c, owner)
	} else if err = dir.Symlink(filepath.FromSlash(string(c.Target)), temp); err == nil {
		err = giveTo(owner, func(uid, gid int) error { return dir.Lchown(temp, uid, gid) })
	}
	if err == nil {
		// Writing took time, in which the host may have written too.
		if now, statErr := dir.Lstat(name); statErr == nil && (old == nil || !newRecord(old, "").sameStamp(now)) {
			delete(f.agreed, c.rel)
			err = cmp.Or(dir.Rename(temp, name+conflictMark+temp[len(temp)-6:]), errConflict)
		} else {
			err = dir.Rename(temp, name)
		}
	}
	if err != nil {
		_ = dir.Remove(temp) // it may not exist
	}
	return err
}

func writeFile(dir *os.Root, name string, c *change, owner mounts.Identity) error {
	file, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, c.data)
	return cmp.Or(err, giveTo(owner, file.Chown), file.Chmod(filePerm(c)), file.Close(), dir.Chtimes(name, time.Time{}, time.Unix(0, c.ModTime)))
}

// giveTo makes what root has just created an owner's. Anyone else's files are their own.
func giveTo(owner mounts.Identity, chown func(uid, gid int) error) error {
	if os.Geteuid() != 0 || owner.UID == 0 && owner.GID == 0 {
		return nil
	}
	return chown(owner.UID, owner.GID)
}
