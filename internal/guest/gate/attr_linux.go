package gate

import (
	"cmp"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// SetAttr sets a size, a mode or times. A change of owner succeeds and does nothing, so that root's tar and cp -a work.
func (f *folder) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if mtime, ok := in.GetMTime(); ok && mtime.UnixNano() == protocol.ReplayTime {
		in.Valid = 0
	}
	const metadata = fuse.FATTR_MODE | fuse.FATTR_ATIME | fuse.FATTR_MTIME
	run := f.change
	if in.Valid&(metadata|fuse.FATTR_SIZE) == 0 {
		run = f.do
	}
	return run(func() error {
		n, err := f.node(in.NodeId)
		if size, truncates := in.GetSize(); err == nil && truncates {
			err = f.truncate(n, int64(size))
		} else if err == nil && in.Valid&metadata != 0 {
			err = f.changing(n, func(fd int, e *entry) error { return setMetadata(fd, e, in) })
			if n.dir != nil && in.Valid&fuse.FATTR_MTIME != 0 {
				n.dir.changed = 0
			}
		}
		if err != nil {
			return err
		}
		return f.reportAttr(n, out)
	})
}

func (f *folder) truncate(n *node, size int64) error {
	if e, err := f.entryOf(n); err == nil && !f.isLive(&e) { // a private copy needs only what stays
		if err := f.touch(&e, false); err != nil {
			return err
		}
		f.hashOriginal(&e)
		if _, err := f.prepareChange(n, e, min(size, e.size)); err != nil {
			return err
		}
	}
	return f.writing(n.id, size, func(fd int, _ *stat) error { return unix.Ftruncate(fd, size) })
}

// changing calls change with a descriptor that only names the node's file, once its metadata may be changed.
func (f *folder) changing(n *node, change func(fd int, e *entry) error) error {
	e, err := f.entryOf(n)
	switch {
	case isAbsent(err) && n.file != nil:
		file, err := f.openOrphan(n)
		if err == nil {
			err = change(int(file.Fd()), &entry{stat: n.stat})
			n.stat, _ = statAt(int(file.Fd()), "")
		}
		return err
	case err != nil:
		return err
	case e.Path == "." && !f.isLive(&e): // no review applies the folder's own mode
		return nil
	}
	if e, err = f.prepareChange(n, e, e.size); err != nil {
		return err
	}
	if e.nlink > 1 && e.isFile() && f.isLive(&e) { // the change is one to each of its names
		for _, other := range f.knownNames(n, &e) {
			if err := f.touch(&other, f.isLive(&other)); err != nil {
				return err
			}
		}
	}
	return f.naming(n, &e, func(fd int) error {
		err := change(fd, &e)
		if after, statErr := statAt(fd, ""); statErr == nil {
			f.left(&e, &after)
		}
		return err
	})
}

// naming calls use with a descriptor of an entry that is not made up.
func (f *folder) naming(n *node, e *entry, use func(fd int) error) error {
	if n.file != nil {
		return use(int(n.file.Fd()))
	}
	fd, err := f.treeOf(e).open(e.Path, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if now, err := statAt(fd, ""); err != nil || now.key != e.key && (e.source != inLayer || !e.merged) {
		return cmp.Or(err, error(unix.ESTALE))
	}
	return use(fd)
}

func setMetadata(fd int, e *entry, in *fuse.SetAttrIn) error {
	if mode, ok := in.GetMode(); ok && !e.isLink() && e.Path != "." { // who may enter the folder itself is the user's to say, and no undo puts that back
		// No set-id file is left on the host. A folder keeps the bit that it has inherited.
		mode &= 0o1777
		if e.isDir() {
			mode |= e.mode & unix.S_ISGID
		}
		if e.InGit() && e.Rule != policy.HeldGit { // the host's git must go on working
			mode |= e.mode & 0o500
		}
		if err := unix.Chmod(procPath(fd), mode); err != nil {
			return err
		}
	}
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	when := func(set, now uint32, sec uint64, nsec uint32) unix.Timespec {
		if in.Valid&set == 0 {
			return unix.Timespec{Nsec: unix.UTIME_OMIT}
		} else if in.Valid&now != 0 {
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		}
		return unix.Timespec{Sec: int64(sec), Nsec: int64(nsec)}
	}
	return unix.UtimesNanoAt(fd, "", []unix.Timespec{
		when(fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec), when(fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
	}, unix.AT_EMPTY_PATH)
}

// userAttribute starts the names of the only extended attributes that the code has. Others carry privileges.
const userAttribute = "user."

// attributes calls use with the path of a node's file, if that can have any.
func (f *folder) attributes(id uint64, use func(path string) error) error {
	n, err := f.node(id)
	if err != nil {
		return err
	}
	e, err := f.entryOf(n)
	if err != nil || e.Sight != policy.Shown && e.source != inLayer || !e.isFile() && !e.isDir() {
		return unix.ENODATA
	}
	if err := f.checkOwnerMay(n, unix.S_IRUSR); err != nil {
		return unix.ENODATA
	}
	return f.naming(n, &e, func(fd int) error { return use(procPath(fd)) })
}

// GetXAttr reads one.
func (f *folder) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, name string, value []byte) (size uint32, status fuse.Status) {
	if !strings.HasPrefix(name, userAttribute) {
		return 0, fuse.ENODATA
	}
	status = f.do(func() error {
		return f.attributes(in.NodeId, func(path string) error {
			n, err := unix.Getxattr(path, name, value)
			size = uint32(max(n, 0))
			return err
		})
	})
	return size, status
}

// ListXAttr names them.
func (f *folder) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, list []byte) (uint32, fuse.Status) {
	var names []byte
	status := f.do(func() error {
		return f.attributes(in.NodeId, func(path string) error {
			for _, name := range userAttributes(path) {
				names = append(append(names, name...), 0)
			}
			return nil
		})
	})
	switch {
	case !status.Ok() && status != fuse.ENODATA:
		return 0, status
	case copy(list, names) < len(names):
		return uint32(len(names)), fuse.ERANGE
	}
	return uint32(len(names)), fuse.OK
}

func userAttributes(path string) (names []string) {
	size, _ := unix.Listxattr(path, nil) // a file system need not have any
	if size <= 0 {
		return nil
	}
	all := make([]byte, size)
	size, _ = unix.Listxattr(path, all)
	for name := range strings.SplitSeq(string(all[:max(size, 0)]), "\x00") {
		if strings.HasPrefix(name, userAttribute) {
			names = append(names, name)
		}
	}
	return names
}

// SetXAttr sets one.
func (f *folder) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	return f.changeAttribute(in.NodeId, name, int64(len(value)), func(path string) error { return unix.Setxattr(path, name, value, int(in.Flags)) })
}

// RemoveXAttr removes one.
func (f *folder) RemoveXAttr(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.changeAttribute(in.NodeId, name, 0, func(path string) error { return unix.Removexattr(path, name) })
}

func (f *folder) changeAttribute(id uint64, name string, growth int64, change func(path string) error) fuse.Status {
	if !strings.HasPrefix(name, userAttribute) {
		return fuse.ENOTSUP
	}
	return f.change(func() error {
		n, err := f.node(id)
		if err = cmp.Or(err, f.g.charge(growth)); err != nil {
			return err
		}
		return f.changing(n, func(fd int, e *entry) error {
			err := change(procPath(fd))
			if after, statErr := statAt(fd, ""); err == nil && statErr == nil { // it may have taken a block, which a removal gives back
				f.g.grown += max(growth, after.stored-e.stored)
			}
			return err
		})
	})
}
