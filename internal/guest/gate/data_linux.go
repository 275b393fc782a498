package gate

import (
	"errors"
	"io"
	"math"
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Open tells the kernel that it need never ask. It checks the permissions itself.
func (f *folder) Open(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status { return fuse.ENOSYS }

// Flush does the same for closing. Every write has reached the host by then.
func (f *folder) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

// Release comes, on some kernels, for a file that Create has opened.
func (f *folder) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	f.do(func() error {
		if n := f.nodes[in.NodeId]; n != nil && n.writable && len(n.links) > 0 {
			f.g.files.close(n)
		}
		return nil
	})
}

// reading calls read with a node's file, and fails afterwards unless the code may have what is in it now.
func (f *folder) reading(id uint64, read func(*os.File) error) error {
	f.survey()
	n, err := f.node(id)
	if err != nil {
		return err
	}
	if err := f.checkOwnerMay(n, unix.S_IRUSR); err != nil {
		return err
	}
	if n.file == nil {
		e, err := f.entryOf(n)
		if err == nil {
			_, err = f.open(n, &e, false)
		}
		if isAbsent(err) {
			return unix.ESTALE
		} else if err != nil {
			return err
		}
		f.read[n.links[0].dir]++
		f.g.tidySoon()
	}
	if err := read(n.file); err != nil || n.source != onHost {
		return err
	}
	// The host may have given the file a hidden name, and then written to it.
	now, err := statAt(int(n.file.Fd()), "")
	if err != nil || now.stamp() == n.stat.stamp() {
		return err
	}
	f.g.drain()
	if _, err := f.entryOf(n); err != nil {
		return unix.ESTALE
	}
	return nil
}

// Read fills the kernel's cache.
func (f *folder) Read(_ <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	var n int
	status := f.do(func() error {
		return f.reading(in.NodeId, func(file *os.File) (err error) {
			if n, err = file.ReadAt(buffer, int64(in.Offset)); errors.Is(err, io.EOF) {
				return nil
			}
			return err
		})
	})
	if !status.Ok() {
		return nil, status
	}
	return fuse.ReadResultData(buffer[:n]), status
}

// Lseek finds holes.
func (f *folder) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	return f.do(func() error {
		return f.reading(in.NodeId, func(file *os.File) error {
			offset, err := file.Seek(int64(in.Offset), int(in.Whence))
			out.Offset = uint64(offset)
			return err
		})
	})
}

// atEnd is the offset of a write that can only add to a file.
const atEnd = math.MaxInt64

// writing calls write with a node's file, once nothing from that offset on can be lost. It charges what the file grows by.
func (f *folder) writing(id uint64, from int64, write func(fd int, before *stat) error) error {
	n, err := f.node(id)
	if err != nil {
		return err
	}
	e, err := f.entryOf(n)
	if isAbsent(err) {
		f.g.drain() // the host may have renamed it
		e, err = f.entryOf(n)
	}
	var file *os.File
	if named := err == nil; named {
		if e, err = f.prepareWrite(n, e, from); err == nil {
			file, err = f.open(n, &e, true)
		}
	} else if isAbsent(err) {
		file, err = f.openOrphan(n)
	}
	if err != nil {
		return err
	}
	before := n.stat
	if known := f.g.step.files[before.key]; known != nil && from < before.size {
		known.digest = nil
	}
	err = write(int(file.Fd()), &before)
	after, statErr := statAt(int(file.Fd()), "")
	if statErr != nil {
		return statErr
	}
	n.stat = after
	f.g.grown += after.stored - before.stored
	if len(n.links) == 0 {
		n.refund += after.stored - before.stored
	} else {
		f.left(&e, &after)
	}
	return err
}

// isDense guesses that a file has no holes. Room reserved past its end misleads it, so it is not believed once the folders are overdrawn.
func (g *gate) isDense(st *stat) bool { return st.stored >= st.size && g.grown-g.Disk < maxTransfer }

// Write goes straight to the file, so that a full disk is an error at once.
func (f *folder) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	var written int
	offset, appends := int64(in.Offset), in.Flags&unix.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0
	if appends { // the host may have appended too
		offset = atEnd
	}
	status := f.change(func() error {
		return f.writing(in.NodeId, offset, func(fd int, before *stat) (err error) {
			growth := int64(len(data))
			if !appends && f.g.isDense(before) {
				growth = min(growth, offset+growth-before.size)
			}
			if err := f.g.charge(growth); err != nil {
				data = data[:len(data)-int(growth-max(f.g.Disk-f.g.grown, 0))]
				if len(data) == 0 {
					return err
				}
			}
			if appends {
				written, err = unix.Pwritev2(fd, [][]byte{data}, 0, unix.RWF_APPEND)
			} else {
				written, err = unix.Pwrite(fd, data, offset)
			}
			if at := offset; err == nil {
				if appends {
					at = before.size
				}
				f.g.step.files[before.key].wrote(fd, before, at, data[:written])
			}
			if appends && before.size != int64(in.Offset) {
				f.forgetContent(f.nodes[in.NodeId])
			}
			return err
		})
	})
	return uint32(max(written, 0)), status
}

// Fallocate reserves room or makes holes.
func (f *folder) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	from, length := int64(in.Offset), int64(in.Length)
	if in.Mode&^unix.FALLOC_FL_KEEP_SIZE == 0 {
		from = atEnd
	}
	return f.change(func() error {
		return f.writing(in.NodeId, from, func(fd int, before *stat) error {
			growth := length
			if f.g.isDense(before) {
				growth = min(growth, int64(in.Offset)+length-before.size)
			}
			if in.Mode&unix.FALLOC_FL_PUNCH_HOLE == 0 {
				if err := f.g.charge(growth); err != nil {
					return err
				}
			}
			return unix.Fallocate(fd, in.Mode, int64(in.Offset), length)
		})
	})
}

// Fsync waits for the disk while other requests go on.
func (f *folder) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	fd := -1
	status := f.do(func() error {
		n, err := f.node(in.NodeId)
		if err != nil {
			return err
		}
		e, err := f.entryOf(n)
		if err == nil && e.source != madeUp {
			fd, err = f.treeOf(&e).open(e.Path, unix.O_RDONLY)
		}
		if isAbsent(err) { // nothing could find it after a crash
			return nil
		}
		return err
	})
	if fd < 0 {
		return status
	}
	defer unix.Close(fd)
	if in.FsyncFlags&1 != 0 {
		return fuse.ToStatus(unix.Fdatasync(fd))
	}
	return fuse.ToStatus(unix.Fsync(fd))
}

// FsyncDir is Fsync.
func (f *folder) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.Fsync(cancel, in)
}
