package gate

import (
	"crypto/rand"
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/layer"
	"github.com/sable/sable/internal/workspace/policy"
)

// This file keeps the private layer as package layer describes it.

// needFolder has the layer hold a folder that the code sees.
func (f *folder) needFolder(rel string) error {
	if rel == "." {
		return f.needLayer()
	}
	if _, err := f.upper.stat(rel); !isAbsent(err) {
		return err
	}
	if err := f.needFolder(path.Dir(rel)); err != nil {
		return err
	}
	st, err := f.host.stat(rel)
	if err != nil {
		return err
	}
	if err := f.upper.in(rel, func(dir int, name string) error { return unix.Mkdirat(dir, name, st.mode&0o1777) }); err != nil {
		return err
	}
	f.epoch++
	return f.note(rel, f.host.describe(rel, &st))
}

func (f *folder) needLayer() error {
	if f.upper >= 0 {
		return nil
	} else if f.Own {
		return unix.EPERM
	}
	if err := unix.Mkdirat(f.g.Layers, layer.Files(f.written), 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	fd, err := tree(f.g.Layers).open(layer.Files(f.written), unix.O_PATH|unix.O_DIRECTORY)
	f.upper = tree(fd)
	return err
}

// maxCovered bounds the memory that a layer's origins take.
const maxCovered = 1 << 20

// note adds to the layer's origins, unless it has that path.
func (f *folder) note(rel string, origin *journal.Entry) error {
	if _, covered := f.layer.Origins[rel]; covered {
		return nil
	}
	if len(f.layer.Origins) >= maxCovered || f.covering+len(rel) > maxChangeBytes/4 {
		f.g.step.refusals.TooMany = true
		return unix.ENOSPC
	}
	f.covering += len(rel)
	f.g.grown += int64(len(rel)) // for its line in the log, which never shrinks
	return f.layer.Cover(rel, origin)
}

func (f *folder) drop(rel string) error {
	if _, covered := f.layer.Origins[rel]; !covered {
		return nil
	}
	f.covering -= len(rel)
	return f.layer.Drop(rel)
}

// cover has the layer, and not the host, answer for a path. old is what the code saw there, or nil.
func (f *folder) cover(rel string, old *entry) error {
	if above, listed := f.layer.Origins[path.Dir(rel)]; path.Dir(rel) != "." && (!listed || above == nil || !above.Mode.IsDir()) {
		return nil // the host never had the folder
	}
	if old == nil || old.source == inLayer || old.Sight == policy.Hidden && !old.isDir() {
		return f.note(rel, nil)
	}
	st, err := f.host.stat(rel)
	if err != nil {
		return f.note(rel, nil)
	}
	return f.note(rel, f.host.describe(rel, &st))
}

// vacate follows the removal of an entry from the layer. The path stays covered only while the host has something to show there.
func (f *folder) vacate(dir *entry, name string) error {
	if dir.merged {
		if _, err := f.hostChild(dir, name); !isAbsent(err) {
			return nil
		}
	}
	return errors.Join(f.drop(policy.Join(dir.Path, name)), f.prune(dir))
}

// prune removes the folders that the layer had only to hold something.
func (f *folder) prune(dir *entry) error {
	for rel := dir.Path; rel != "." && dir.source == onHost && !f.Review; rel = path.Dir(rel) {
		removed := !f.coversBeneath(rel) && f.upper.remove(rel, true) == nil
		if !removed {
			break
		}
		if err := f.drop(rel); err != nil {
			return err
		}
	}
	return nil
}

func (f *folder) coversBeneath(dir string) bool {
	for rel := range f.layer.Origins {
		if len(rel) > len(dir) && rel[len(dir)] == '/' && strings.HasPrefix(rel, dir) {
			return true
		}
	}
	return false
}

// copyUp gives the layer its own version of an entry, with a file's first size bytes.
func (f *folder) copyUp(e *entry, size int64) (entry, error) {
	if e.isDir() {
		if err := f.needFolder(e.Path); err != nil {
			return *e, err
		}
		return f.at(e.Path)
	}
	if err := f.needFolder(path.Dir(e.Path)); err != nil {
		return *e, err
	}
	st, err := f.copyTo(e, f.upper, e.Path, size, 0)
	if err != nil {
		return *e, err
	}
	copied := entry{Place: e.Place, stat: st, source: inLayer, shown: e.shown}
	return copied, f.cover(e.Path, e)
}

// copyTo puts a copy of a file or link at a path, in one step. flags are those of the rename that does it.
func (f *folder) copyTo(e *entry, to tree, rel string, size int64, flags uint) (st stat, err error) {
	err = to.in(rel, func(dir int, name string) (err error) {
		temp := ".sable-" + rand.Text()
		if to == f.host {
			f.g.watcher.expect(f, policy.Join(path.Dir(rel), temp))
		}
		if e.isLink() {
			target := string(e.content)
			if e.source != madeUp {
				target, err = f.treeOf(e).readlink(e.Path)
			}
			if err == nil {
				err = unix.Symlinkat(target, dir, temp)
			}
		} else {
			err = f.copyFile(e, dir, temp, size)
		}
		if err == nil {
			times := []unix.Timespec{unix.NsecToTimespec(e.atime), unix.NsecToTimespec(e.mtime)}
			err = errors.Join(f.giveToOwner(dir, temp), unix.UtimesNanoAt(dir, temp, times, unix.AT_SYMLINK_NOFOLLOW))
		}
		if err == nil {
			st, err = statAt(dir, temp)
		}
		if err == nil {
			err = tree(dir).rename(temp, tree(dir), name, flags)
		}
		if err != nil {
			_ = unix.Unlinkat(dir, temp, 0) // it may not exist
		}
		return err
	})
	return st, err
}

func (f *folder) copyFile(e *entry, dir int, name string, size int64) error {
	from, err := f.openEntry(e, false)
	if err != nil {
		return err
	}
	defer from.Close()
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, e.mode&0o777)
	if err != nil {
		return err
	}
	to := os.NewFile(uintptr(fd), "")
	err = copyData(to, from, size)
	source := procPath(int(from.Fd()))
	for _, attribute := range userAttributes(source) {
		value := make([]byte, 64<<10)
		if n, err := unix.Getxattr(source, attribute, value); err == nil {
			_ = unix.Fsetxattr(fd, attribute, value[:n], 0) // the other file system may have none
		}
	}
	// As after any read, the host may have hidden the file and then written to it.
	if now, statErr := statAt(int(from.Fd()), ""); err == nil && e.source == onHost && (statErr != nil || now.stamp() != e.stamp()) {
		if again, statErr := f.host.stat(e.Path); statErr != nil || again.key != e.key {
			err = unix.ESTALE
		}
	}
	return errors.Join(err, to.Close())
}

// giveToOwner has a new entry belong to the folder's owner, as root's gate may not be.
func (f *folder) giveToOwner(dir int, name string) error {
	if !f.g.Root || f.UID == f.g.uid && f.GID == f.g.gid {
		return nil
	}
	gid := f.GID
	if above, err := statAt(dir, ""); err == nil && above.mode&unix.S_ISGID != 0 {
		gid = -1
	}
	return unix.Fchownat(dir, name, f.UID, gid, unix.AT_SYMLINK_NOFOLLOW)
}
