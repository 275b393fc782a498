package gate

import (
	"errors"
	"os"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/policy"
)

// create makes a new entry of the given mode, on the host or in the layer, by calling build.
func (f *folder) create(at *spot, mode uint32, build func(dir int, name string) error) (entry, error) {
	e := entry{Place: at.parent.Child(at.name, kindOf(mode))}
	if e.Rule == policy.ReadOnly {
		return e, unix.EROFS
	}
	if err := errors.Join(f.makeRoom(), f.g.charge(entryCost)); err != nil {
		return e, err
	}
	f.useLooseFolder(&at.parent)
	live := f.lands(&at.parent, &e.Place, mode)
	if _, err := f.child(&at.parent, at.name); !isAbsent(err) {
		return e, errors.Join(err, unix.EEXIST)
	}
	if origin := f.layer.Origins[e.Path]; origin != nil && origin.Mode.IsDir() && mode&unix.S_IFMT == unix.S_IFDIR && f.passes(&at.parent, e.Rule) {
		if st, err := f.host.stat(e.Path); err == nil && st.isDir() {
			return f.revive(at, e.Path, mode)
		}
	}
	if live && e.Rule != policy.Plain && e.Rule != policy.GitData && !e.IsReflog() {
		return e, errInPlace
	}
	err := f.createIn(live, &e, build)
	if isAbsent(err) && e.inObjects() { // the host's git has just removed a folder
		f.remakeLooseFolder(at.parent.Path)
		err = f.createIn(live, &e, build)
	}
	if live && errors.Is(err, unix.EEXIST) {
		if _, err := f.child(&at.parent, at.name); err == nil {
			return e, unix.EEXIST
		}
		err = f.createIn(false, &e, build) // the host has something there that the code must not have, such as a socket
	}
	if err != nil {
		return e, err
	}
	f.g.grown += entryCost + e.stored
	f.noteLock(&e)
	f.left(&e, &e.stat)
	if e.isDir() {
		f.useLooseFolder(&e)
		return f.child(&at.parent, at.name)
	}
	return e, nil
}

// revive shows again a folder that the code has removed, and that the host still has for the sake of what is hidden or held in it.
func (f *folder) revive(at *spot, rel string, mode uint32) (entry, error) {
	if err := f.needFolder(rel); err != nil {
		return entry{}, err
	}
	e, err := f.child(&at.parent, at.name)
	f.g.grown += entryCost + min(e.stored, 4<<10) // which its removal gave back
	if err != nil || e.mode&0o777 == mode&0o777 {
		return e, err
	}
	if err := f.touch(&e, true); err != nil {
		return e, err
	}
	if err := f.naming(&node{}, &e, func(fd int) error { return unix.Chmod(procPath(fd), mode&0o1777|e.mode&unix.S_ISGID) }); err != nil {
		return e, err
	}
	if e, err = f.child(&at.parent, at.name); err == nil {
		f.left(&e, &e.stat)
	}
	return e, err
}

func (f *folder) createIn(live bool, e *entry, build func(dir int, name string) error) error {
	err := f.touch(e, live)
	if err == nil && live {
		err = f.claimDatabase(e)
	} else if err == nil {
		e.source = inLayer
		if err = f.needFolder(parentOf(e.Path)); err == nil {
			err = f.cover(e.Path, nil)
		}
	}
	if err != nil {
		return err
	}
	return f.treeOf(e).in(e.Path, func(dir int, name string) (err error) {
		if err := build(dir, name); err != nil {
			return err
		}
		e.stat, err = statAt(dir, name)
		if e.shown = e.number(); !live {
			e.shown = e.ino | 1<<62
		}
		return err
	})
}

func parentOf(rel string) string {
	if cut := strings.LastIndexByte(rel, '/'); cut >= 0 {
		return rel[:cut]
	}
	return "."
}

// make answers a request for a new entry. replayed says that it may be the guest's repetition of what the host has done.
func (f *folder) make(dir uint64, name string, mode uint32, replayed bool, out *fuse.EntryOut, build func(dir int, name string) error) (n *node, err error) {
	at, err := f.spot(dir, name)
	if err != nil {
		return nil, err
	}
	if replayed && f.g.replays.has(f, policy.Join(at.parent.Path, name)) {
		return nil, f.createReplayed(&at, mode&unix.S_IFMT, out)
	}
	e, err := f.create(&at, mode, func(dir int, name string) error {
		if err := build(dir, name); err != nil {
			return err
		}
		return f.giveToOwner(dir, name)
	})
	if err != nil {
		return nil, err
	}
	at.noteChange(e.source == onHost)
	return f.announce(at.link, &e, out), nil
}

// Create makes a file and opens it.
func (f *folder) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return f.change(func() error {
		fd := -1
		n, err := f.make(in.NodeId, name, unix.S_IFREG, false, &out.EntryOut, func(dir int, name string) (err error) {
			fd, err = unix.Openat(dir, name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, in.Mode&0o777)
			return err
		})
		if err != nil {
			unix.Close(fd)
			if errors.Is(err, unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
				return unix.ESTALE // the host has just made it, so the kernel is to look again
			}
			return err
		}
		f.g.files.add(n, os.NewFile(uintptr(fd), ""), true)
		if in.Flags&unix.O_ACCMODE == unix.O_WRONLY { // it cannot be mapped, so its data need not pass through the sandbox's cache
			out.OpenFlags = fuse.FOPEN_DIRECT_IO
		}
		return nil
	})
}

// Mknod makes a file, or a socket or pipe, which only the sandbox has.
func (f *folder) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	kind := in.Mode & unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFSOCK && kind != unix.S_IFIFO {
		return fuse.EPERM
	}
	return f.change(func() error {
		_, err := f.make(in.NodeId, name, kind, in.Mode == unix.S_IFREG, out, func(dir int, name string) error {
			return unix.Mknodat(dir, name, kind|in.Mode&0o777, 0)
		})
		return err
	})
}

// Mkdir makes a folder.
func (f *folder) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.change(func() error {
		_, err := f.make(in.NodeId, name, unix.S_IFDIR|in.Mode, in.Mode&0o777 == 0, out, func(dir int, name string) error {
			return unix.Mkdirat(dir, name, in.Mode&0o1777)
		})
		return err
	})
}

// Symlink makes a link.
func (f *folder) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return f.change(func() error {
		_, err := f.make(in.NodeId, name, unix.S_IFLNK, true, out, func(dir int, name string) error { return unix.Symlinkat(target, dir, name) })
		return err
	})
}

// Link gives a file another name, if a write through either would go to the same side. Programs take EXDEV as a sign to copy or rename.
func (f *folder) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.change(func() error {
		n, err := f.node(in.Oldnodeid)
		if err != nil {
			return err
		}
		old, err := f.entryOf(n)
		if err != nil {
			return err
		}
		at, err := f.spot(in.NodeId, name)
		if err != nil {
			return err
		}
		place := at.parent.Child(name, kindOf(old.mode))
		live := f.lands(&at.parent, &place, old.mode)
		switch {
		case old.mode&(unix.S_ISUID|unix.S_ISGID) != 0:
			return unix.EPERM
		case live != f.isLive(&old), live && (old.Rule != policy.Plain || place.Rule != policy.Plain), old.Rule == policy.ReadOnly:
			return unix.EXDEV
		}
		if old, err = f.prepareChange(n, old, old.size); err != nil {
			return err
		}
		e, err := f.create(&at, old.mode, func(dir int, name string) error {
			return f.treeOf(&old).in(old.Path, func(oldDir int, oldName string) error { return unix.Linkat(oldDir, oldName, dir, name, 0) })
		})
		if err == nil {
			f.g.grown -= e.stored // it has no blocks of its own
			at.noteChange(live)
			f.announce(at.link, &e, out)
		}
		return err
	})
}
