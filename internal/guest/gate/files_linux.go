package gate

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// openFiles holds the descriptors of the files that were used last. The gate is not told when the code
// opens or closes one, so a file that has lost its name keeps its descriptor until the kernel forgets it.
type openFiles struct {
	recent  []*node // oldest first
	writers []*node
}

const maxOpenFiles = 512

func (o *openFiles) add(n *node, file *os.File, writable bool) {
	o.close(n)
	n.file, n.writable = file, writable
	o.recent = append(o.recent, n)
	if writable {
		o.writers = append(o.writers, n)
	}
	if len(o.recent) > maxOpenFiles {
		if oldest := o.recent[0]; oldest != n && len(oldest.links) > 0 { // n may have been open before
			o.close(oldest)
		}
		o.recent = o.recent[1:]
	}
}

func (o *openFiles) close(n *node) {
	if n.file != nil {
		n.file.Close()
		n.file, n.writable = nil, false
	}
}

// closeWriters lets the host run those files, and tells its watchers that they are written.
func (o *openFiles) closeWriters() {
	for _, n := range o.writers {
		if n.writable && len(n.links) > 0 {
			o.close(n)
		}
	}
	o.writers = slices.Delete(o.writers, 0, len(o.writers))
}

// open returns the descriptor of a node, whose entry e is.
func (f *folder) open(n *node, e *entry, write bool) (*os.File, error) {
	if n.file != nil && (n.writable || !write) {
		return n.file, nil
	}
	file, err := f.openEntry(e, write)
	if err == nil {
		f.g.files.add(n, file, write)
	}
	return file, err
}

func (f *folder) openEntry(e *entry, write bool) (*os.File, error) {
	if e.source != madeUp && write {
		return f.treeOf(e).openFile(e.Path, &e.stat, unix.O_RDWR)
	} else if e.source != madeUp {
		return f.treeOf(e).openFile(e.Path, &e.stat, unix.O_RDONLY)
	}
	fd, err := unix.MemfdCreate("substitute", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "")
	if _, err := file.Write(e.content); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// orphan is called before an entry loses its name. If the code has the file open, it can go on using it.
func (f *folder) orphan(n *node, e *entry) error {
	if n == nil || !e.isFile() || !n.is(e) || len(n.links) > 1 {
		return nil
	}
	if _, err := f.open(n, e, false); err != nil && !os.IsPermission(err) {
		return err
	}
	return nil
}

// openOrphan returns a descriptor through which to change a file that has lost its name. If anything else
// still has that file, as the journal or a hidden name may, the code gets a copy.
func (f *folder) openOrphan(n *node) (*os.File, error) {
	if n.file == nil {
		return nil, unix.ESTALE
	}
	now, err := statAt(int(n.file.Fd()), "")
	switch {
	case err != nil:
		return nil, err
	case n.source != madeUp && now.stamp() != n.stat.stamp():
		return nil, unix.ESTALE
	case now.nlink == 0 && n.writable:
		return n.file, nil
	}
	if err := f.g.charge(now.stored); err != nil {
		return nil, err
	}
	fd, err := unix.Openat(f.g.Layers, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, now.mode&0o777)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "")
	if err = copyData(file, n.file, now.size); err == nil {
		now, err = statAt(fd, "")
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	f.dropKey(n)
	f.g.files.add(n, file, true)
	n.stat, n.source = now, inLayer
	n.refund += now.stored
	f.g.grown += now.stored
	return file, nil
}
