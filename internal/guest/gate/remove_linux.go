package gate

import (
	"errors"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/policy"
)

// Unlink removes a file.
func (f *folder) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.change(func() error { return f.removeNamed(in.NodeId, name, false) })
}

// Rmdir removes a folder in which the code sees nothing.
func (f *folder) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.change(func() error { return f.removeNamed(in.NodeId, name, true) })
}

func (f *folder) removeNamed(dir uint64, name string, isDir bool) error {
	at, err := f.spot(dir, name)
	if err != nil {
		return err
	}
	if f.g.replays.removes(f, policy.Join(at.parent.Path, name)) {
		f.unlink(at.dir, name)
		return nil
	}
	e, err := f.child(&at.parent, name)
	if err != nil {
		return err
	}
	n := at.known()
	if n == nil || !n.is(&e) && !e.InGit() || e.isDir() != isDir {
		return unix.ESTALE // the kernel has judged the permissions of another entry, and is to look again
	}
	if err := errors.Join(f.checkEmpty(&e), f.orphan(n, &e)); err != nil {
		return err
	}
	if err := f.remove(&at, &e); err != nil {
		return err
	}
	at.noteChange(f.isLive(&e))
	f.released(&at, &e)
	return nil
}

func (f *folder) checkEmpty(e *entry) error {
	if !e.isDir() {
		return nil
	}
	entries, err := f.list(e)
	if len(entries) > 0 {
		return unix.ENOTEMPTY
	}
	return err
}

// released follows an entry's removal or replacement. A file's room comes back once the code no longer has it open.
func (f *folder) released(at *spot, e *entry) {
	n, room := at.known(), int64(0)
	if e.source == inLayer || f.isLive(e) && e.Rule != policy.GitObject {
		if room = entryCost; e.isDir() {
			room += min(e.stored, 4<<10) // what it has grown by since was charged to its entries
		} else if e.nlink == 1 {
			room += e.stored
		}
	}
	if n == nil {
		f.g.grown -= room
		return
	}
	f.unlink(at.dir, at.name)
	if len(n.links) == 0 && n.file != nil {
		n.refund += room
	} else {
		f.g.grown -= room
	}
	if len(n.links) == 0 && (e.nlink == 1 || e.Rule == policy.GitObject || !f.isLive(e) && e.source != inLayer) {
		f.dropKey(n)
	}
}

// remove takes an entry out of the code's sight, and off the host if its rule allows. A folder must look empty.
func (f *folder) remove(at *spot, e *entry) error {
	switch {
	case e.Rule == policy.ReadOnly:
		return unix.EROFS
	case f.isLive(e):
		return f.removeLive(at, e)
	}
	if err := f.touch(e, false); err != nil {
		return err
	}
	if e.source == inLayer {
		if err := f.upper.remove(e.Path, e.isDir()); err != nil {
			return err
		}
	} else if err := f.hide(e); err != nil {
		return err
	}
	f.removed(e)
	// A rebase that the code has finished must not look unfinished to the host.
	if e.Rule == policy.GitState && !f.Review && at.parent.merged {
		if beneath, err := f.hostChild(&at.parent, at.name); err == nil {
			_ = f.removeFromHost(&beneath) // else it stays covered
		}
	}
	return f.vacate(&at.parent, at.name)
}

// hide covers an entry of the host's with nothing.
func (f *folder) hide(e *entry) error {
	if err := f.needFolder(parentOf(e.Path)); err != nil {
		return err
	}
	if e.isDir() {
		if err := f.upper.remove(e.Path, true); err != nil && !isAbsent(err) {
			return err
		}
	}
	return f.cover(e.Path, e)
}

func (f *folder) removeLive(at *spot, e *entry) error {
	switch {
	case e.Rule == policy.GitObject: // the host's commits may need it. Git expects to succeed, and does not look again
		return nil
	case e.isDir() && e.InGit() && slices.Contains([]string{"", ".", "objects", "refs"}, e.InGitDir()):
		return unix.ENOTEMPTY
	}
	if err := f.admitRemoval(e); err != nil {
		return err
	}
	delete(f.g.step.looseFolders, dirKey{f, e.Path})
	_, covered := f.layer.Origins[e.Path]
	switch err := f.removeFromHost(e); {
	case errors.Is(err, unix.ENOTEMPTY) && !e.InGit() && f.checkEmpty(e) == nil: // what it holds is hidden, or its removal is held
		if err := f.hide(e); err != nil {
			return err
		}
		f.epoch++
		return nil
	case err != nil || !covered:
		return err
	}
	for rel := range f.layer.Origins {
		if len(rel) > len(e.Path) && rel[:len(e.Path)+1] == e.Path+"/" {
			if err := f.drop(rel); err != nil {
				return err
			}
		}
	}
	return errors.Join(f.upper.remove(e.Path, true), f.vacate(&at.parent, at.name))
}

func (f *folder) removeFromHost(e *entry) error {
	if err := errors.Join(f.touch(e, true), f.claimDatabase(e)); err != nil {
		return err
	}
	if err := f.destroy(e, func() error { return f.host.remove(e.Path, e.isDir()) }); err != nil {
		return err
	}
	f.removed(e)
	delete(f.gitLocks, e.Path)
	f.releaseDatabase(e.Path)
	return nil
}
