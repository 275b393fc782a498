package gate

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"path"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/policy"
)

// Rename moves an entry. Where it leaves or enters the layer it is copied, and its node follows.
func (f *folder) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	return f.change(func() error {
		rename := func(oldDir uint64, oldName string, newDir uint64, newName string, replace bool) error {
			from, err := f.spot(oldDir, oldName)
			if err != nil {
				return err
			}
			to, err := f.spot(newDir, newName)
			if err != nil {
				return err
			}
			return f.rename(&from, &to, replace)
		}
		switch in.Flags {
		case 0, unix.RENAME_NOREPLACE:
			return rename(in.NodeId, oldName, in.Newdir, newName, in.Flags == 0)
		case unix.RENAME_EXCHANGE: // the sandbox sees one step, since its kernel has locked both folders
			aside := ".sable-" + rand.Text()
			if err := rename(in.NodeId, oldName, in.NodeId, aside, false); err != nil {
				return err
			}
			if err := rename(in.Newdir, newName, in.NodeId, oldName, false); err != nil {
				return errors.Join(err, rename(in.NodeId, aside, in.NodeId, oldName, false))
			}
			return rename(in.NodeId, aside, in.Newdir, newName, false)
		}
		return unix.EINVAL
	})
}

func (f *folder) rename(from, to *spot, replace bool) error {
	e, err := f.child(&from.parent, from.name)
	if err != nil {
		return err
	}
	n := from.known()
	if n == nil || !n.is(&e) {
		return unix.ESTALE
	}
	var target *entry
	switch found, err := f.child(&to.parent, to.name); {
	case isAbsent(err):
	case err != nil:
		return err
	case !replace:
		return unix.EEXIST
	case found.isDir() && !e.isDir():
		return unix.EISDIR
	case !found.isDir() && e.isDir():
		return unix.ENOTDIR
	default:
		if err := errors.Join(f.checkEmpty(&found), f.orphan(to.known(), &found)); err != nil {
			return err
		}
		target = &found
	}
	if e.isDir() {
		err = f.moveFolder(from, to, &e, target)
		f.epoch++
	} else {
		err = f.moveFile(from, to, &e, target)
	}
	if err != nil {
		if e.isDir() && !errors.Is(err, errLater) {
			f.g.watcher.recheckSoon(f) // a part may have moved
		}
		return err
	}
	if target != nil && !e.isDir() {
		f.released(to, target)
	}
	from.noteChange(f.isLive(&e))
	to.noteChange(n.source == onHost)
	f.unlink(from.dir, from.name)
	f.link(n, to.dir, to.name)
	return nil
}

// moveFile moves anything but a folder. target is what it replaces, or nil.
func (f *folder) moveFile(from, to *spot, e, target *entry) (err error) {
	moved := entry{Place: to.parent.Child(to.name, kindOf(e.mode)), stat: e.stat, shown: e.shown}
	if e.Rule == policy.ReadOnly || moved.Rule == policy.ReadOnly || target != nil && target.Rule == policy.ReadOnly {
		return unix.EROFS
	}
	replaced := target
	if replaced == nil {
		replaced = &entry{Place: moved.Place}
	}
	f.useLooseFolder(&to.parent)
	live := f.lands(&to.parent, &moved.Place, e.mode) && (target == nil || f.isLive(target))
	if !live {
		moved.source = inLayer
	}
	if err := errors.Join(f.touch(e, f.isLive(e)), f.touch(replaced, live)); err != nil {
		return err
	}
	if f.isLive(e) && e.Rule != policy.GitObject {
		if err := f.admitRemoval(e); err != nil {
			return err
		}
	}
	if target != nil {
		f.hashOriginal(target)
	}
	var gone bool
	if live {
		gone, err = f.moveToHost(e, &moved, target)
	} else {
		gone, err = f.moveToLayer(e, &moved, target)
	}
	if err != nil {
		return err
	}
	f.left(&moved, &moved.stat)
	f.noteLock(&moved)
	switch {
	case !gone:
		err = f.remove(from, e)
		if !f.isLive(e) && e.source != inLayer || e.Rule == policy.GitObject || e.nlink > 1 { // the original stays
			f.g.grown += f.copyCost(&moved)
		}
	case e.source == inLayer:
		f.left(e, nil)
		err = f.vacate(&from.parent, from.name)
	default:
		f.left(e, nil)
		delete(f.gitLocks, e.Path)
	}
	f.repoint(from.known(), &moved, from.link)
	return err
}

// copyCost is what a copy of the host's file is charged. Under review each can be made only once, so the folder bounds them.
func (f *folder) copyCost(e *entry) int64 {
	if f.Review {
		return 0
	}
	return entryCost + e.stored
}

// moveToHost gives the host the entry at moved. It reports whether it has left its old place, or was copied.
func (f *folder) moveToHost(e, moved, target *entry) (gone bool, err error) {
	flags := uint(unix.RENAME_NOREPLACE)
	if target != nil && moved.Rule == policy.GitObject { // it has that object
		moved.stat = target.stat
		return false, nil
	} else if target != nil {
		flags = 0
	}
	if err := f.admit(&moved.Place, e); err != nil {
		return false, err
	}
	if !isRecorded(&moved.Place) && f.isLive(e) { // the journal loses sight of it there
		if err := f.keep(e, 0); err != nil {
			return false, err
		}
	}
	// Through a second name the code could change what was checked.
	sameSide := e.Rule == policy.Plain && moved.Rule == policy.Plain && e.source == onHost
	movable := (e.source == inLayer || f.isLive(e) && e.Rule != policy.GitObject) && (e.nlink == 1 || sameSide)
	move := func() error {
		if movable {
			if err := f.treeOf(e).rename(e.Path, f.host, moved.Path, flags); !errors.Is(err, unix.EXDEV) {
				gone = err == nil
				return err
			}
		}
		if err := f.g.charge(e.stored); err != nil {
			return err
		}
		moved.stat, err = f.copyTo(e, f.host, moved.Path, e.size, flags)
		return err
	}
	if err = f.destroy(target, move); isAbsent(err) && f.remakeLooseFolder(parentOf(moved.Path)) {
		err = f.destroy(target, move)
	}
	if errors.Is(err, unix.EEXIST) && target == nil {
		err = unix.ESTALE // the host has just made it, so the kernel is to look again
	}
	return gone, err
}

// moveToLayer is moveToHost for the layer.
func (f *folder) moveToLayer(e, moved, target *entry) (gone bool, err error) {
	if err := f.needFolder(parentOf(moved.Path)); err != nil {
		return false, err
	}
	if e.source == inLayer {
		gone, err = true, f.upper.rename(e.Path, f.upper, moved.Path, 0)
	} else if err = f.g.charge(f.copyCost(e)); err == nil {
		moved.stat, err = f.copyTo(e, f.upper, moved.Path, e.size, 0)
	}
	if err != nil {
		return false, err
	}
	return gone, f.cover(moved.Path, target)
}

// moveFolder renames a folder in one step if that changes nothing about what it holds, and else moves its entries one by one.
func (f *folder) moveFolder(from, to *spot, e, target *entry) error {
	place := to.parent.Child(to.name, fs.ModeDir)
	switch {
	case e.Rule == policy.ReadOnly || place.Rule == policy.ReadOnly:
		return unix.EROFS
	case e.InGit() && e.merged && (e.Rule.Lands() || !f.Review && e.Rule != policy.GitState):
		return errUnmovable
	}
	if err := f.checkMovable(e); err != nil {
		return err
	}
	origin, covered := f.layer.Origins[place.Path]
	_, absence := f.host.stat(place.Path)
	passes := f.passes(&to.parent, place.Rule)
	if target != nil && f.isLive(target) { // it is about to go
		entries, _ := f.host.list(place.Path)
		if len(entries) == 0 && !covered {
			absence = unix.ENOENT
		}
	}
	whole := f.isLive(e) && passes && !covered && !place.InGit() && isAbsent(absence) && f.keepsPolicy(e, &place)
	private := e.source == inLayer && !e.merged && !passes && (origin == nil || !origin.Mode.IsDir()) && (target == nil || !target.merged)
	if !whole && !private && to.dir != nil {
		if err := f.checkEntries(e); err != nil {
			return err
		}
	}
	if target != nil {
		if err := f.remove(to, target); err != nil {
			return err
		}
		f.released(to, target)
	}
	switch {
	case whole:
		return f.renameOnHost(from, e, &place)
	case private:
		return f.renameInLayer(from, e, &place)
	}
	return f.moveEntries(from, to, e)
}

// checkMovable refuses, before anything has moved, a folder that holds something read-only.
func (f *folder) checkMovable(e *entry) error {
	for _, protected := range f.Rules.ReadOnly {
		if len(protected) > len(e.Path) && string(protected[:len(e.Path)+1]) == e.Path+"/" {
			if _, err := f.host.stat(string(protected)); err == nil {
				return unix.EBUSY
			}
		}
	}
	return nil
}

// keepsPolicy reports whether all that the host has in a folder would be judged the same at another place.
func (f *folder) keepsPolicy(e *entry, to *policy.Place) bool {
	if e.Anchored() || to.Anchored() {
		return false
	}
	errDiffers := errors.New("differs")
	var same func(was, will policy.Place) error
	same = func(was, will policy.Place) error {
		entries, err := f.host.list(was.Path)
		for i := 0; err == nil && i < len(entries); i++ {
			name, kind := entries[i].Name, kindOf(entries[i].Mode)
			a, b := was.Child(name, kind), will.Child(name, kind).StandingAt(policy.Join(was.Path, name))
			if a.Rule != b.Rule || a.Sight != b.Sight || isBare(&a, &was) {
				return errDiffers
			}
			if kind.IsDir() && a.Rule == policy.Plain {
				err = same(a, b)
			}
		}
		return err
	}
	return same(e.Place, to.StandingAt(e.Path)) == nil
}

// touchTree notes that all of a folder in a tree is about to move, and returns what to call once it has.
func (f *folder) touchTree(t tree, from, to string) (done func(), err error) {
	live := t == f.host
	both := func(rel string, st *stat) (was, will entry) {
		was = entry{Place: f.policy.Judge(rel, kindOf(st.mode)), stat: *st}
		if !live {
			was.source = inLayer
		}
		// Within a repository that moves whole, even what is never journalled must be able to move back.
		was.Place = policy.Place{Path: rel, Sight: was.Sight}
		return was, entry{Place: policy.Place{Path: to + rel[len(from):], Sight: was.Sight}, source: was.source}
	}
	var seen []stat
	var paths []string
	visit := func(rel string, _ uint64, mode uint32) (bool, error) {
		st, err := t.stat(rel)
		if _, covered := f.layer.Origins[rel]; isAbsent(err) || isSpecial(mode) || !live && covered && st.isDir() && f.layer.Origins[rel] != nil {
			return err == nil, nil
		} else if err != nil {
			return false, err
		}
		was, will := both(rel, &st)
		seen, paths = append(seen, st), append(paths, rel)
		return true, errors.Join(f.queue(&was, live), f.queue(&will, live))
	}
	if _, err := visit(from, 0, unix.S_IFDIR); err != nil {
		return nil, err
	}
	if err := errors.Join(t.walk(from, visit), f.g.step.journal.Flush()); err != nil {
		return nil, err
	}
	return func() {
		for i, rel := range paths {
			was, will := entry{Place: policy.Place{Path: rel}}, entry{Place: policy.Place{Path: to + rel[len(from):]}}
			if !live {
				was.source, will.source = inLayer, inLayer
			}
			f.left(&was, nil)
			f.left(&will, &seen[i])
		}
	}, nil
}

func (f *folder) renameOnHost(from *spot, e *entry, to *policy.Place) error {
	_, covered := f.layer.Origins[e.Path]
	done, err := f.touchTree(f.host, e.Path, to.Path)
	doneInLayer := func() {}
	if err == nil && covered {
		if doneInLayer, err = f.touchTree(f.upper, e.Path, to.Path); err == nil {
			err = f.needFolder(parentOf(to.Path))
		}
	}
	if err == nil {
		err = f.host.rename(e.Path, f.host, to.Path, unix.RENAME_NOREPLACE)
	}
	if err != nil {
		return err
	}
	done()
	if !covered {
		return nil
	}
	doneInLayer()
	return errors.Join(f.upper.rename(e.Path, f.upper, to.Path, 0), f.layer.Move(e.Path, to.Path), f.prune(&from.parent))
}

func (f *folder) renameInLayer(from *spot, e *entry, to *policy.Place) error {
	done, err := f.touchTree(f.upper, e.Path, to.Path)
	if err == nil {
		err = f.needFolder(parentOf(to.Path))
	}
	if err == nil {
		err = f.upper.rename(e.Path, f.upper, to.Path, 0)
	}
	if err != nil {
		return err
	}
	done()
	return errors.Join(f.cover(to.Path, nil), f.vacate(&from.parent, from.name))
}

// moveEntries makes the new folder, moves each entry that the code sees, and removes the old one. What is hidden stays where it is.
func (f *folder) moveEntries(from, to *spot, e *entry) error {
	entries, err := f.list(e)
	if err != nil {
		return err
	}
	made, err := f.create(to, e.mode, func(dir int, name string) error {
		return errors.Join(unix.Mkdirat(dir, name, e.mode&0o1777), f.giveToOwner(dir, name))
	})
	if err != nil {
		return err
	}
	n := from.known()
	for _, listed := range entries {
		inFrom, inTo := spot{link{n, listed.Name}, *e}, spot{link{name: listed.Name}, made}
		child, err := f.child(e, listed.Name)
		if isAbsent(err) || err == nil && f.unsettled(e, listed.Name, &child) { // the host has made it during the move
			continue
		} else if err == nil && child.isDir() {
			err = f.moveFolder(&inFrom, &inTo, &child, nil)
		} else if err == nil {
			err = f.moveFile(&inFrom, &inTo, &child, nil)
		}
		if err != nil {
			return err
		}
	}
	if now, err := f.child(&from.parent, from.name); err == nil {
		if err := f.remove(from, &now); err != nil {
			return err
		}
	}
	f.g.grown -= entryCost + made.stored
	f.repoint(n, &made, from.link)
	return nil
}

// checkEntries is asked before a folder is moved entry by entry. The host's repository could not be, and a new file must settle first.
func (f *folder) checkEntries(e *entry) error {
	if !e.merged {
		return nil
	}
	return f.host.walk(e.Path, func(rel string, _ uint64, mode uint32) (bool, error) {
		dir, name := path.Split(rel)
		if mode == unix.S_IFDIR && policy.IsDotGit(name) {
			return false, unix.EXDEV
		}
		if name == "HEAD" {
			above := f.policy.Judge(path.Clean(dir), fs.ModeDir)
			if head := above.Child(name, kindOf(mode)); isBare(&head, &above) {
				return false, errUnmovable
			}
		}
		if st, err := f.host.stat(rel); err == nil && f.unsettled(&entry{Place: f.policy.Judge(path.Clean(dir), fs.ModeDir)}, name, &entry{stat: st}) {
			return false, errLater
		}
		return true, nil
	})
}
