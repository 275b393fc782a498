package gate

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/journal"
)

// tree is the descriptor of a folder, beneath which paths are opened through no link. A negative one holds nothing.
type tree int

// maxPath bounds a path in a folder. The code can go deeper than one system call reaches.
const maxPath = 16 << 10

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (t tree) open(rel string, flags int) (int, error) {
	switch {
	case t < 0:
		return -1, unix.ENOENT
	case len(rel) > maxPath:
		return -1, unix.ENAMETOOLONG
	case len(rel) >= unix.PathMax:
		cut := strings.LastIndexByte(rel[:unix.PathMax], '/')
		if cut < 0 {
			return -1, unix.ENAMETOOLONG
		}
		dir, err := t.open(rel[:cut], unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return -1, err
		}
		defer unix.Close(dir)
		return tree(dir).open(rel[cut+1:], flags)
	}
	if flags&unix.O_PATH == 0 {
		flags |= unix.O_NONBLOCK | unix.O_NOCTTY // the host may have put a pipe there
	}
	how := unix.OpenHow{Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(int(t), rel, &how)
	for errors.Is(err, unix.EINTR) {
		fd, err = unix.Openat2(int(t), rel, &how)
	}
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) { // the host has replaced a folder on the way
		err = unix.ENOENT
	}
	return fd, err
}

// lastDir is the folder that in used last, which the next few requests are likely to use too. The gate's lock guards it.
// A file is never read through it, so the host's renaming it to a hidden name within that moment reveals nothing.
var lastDir struct {
	tree  tree
	rel   string
	fd    int // or 0
	until time.Time
}

func dropLastDir() {
	if lastDir.fd != 0 {
		unix.Close(lastDir.fd)
		lastDir.fd = 0
	}
}

// in calls do with the folder that holds rel, and rel's name.
func (t tree) in(rel string, do func(dir int, name string) error) (err error) {
	cut := strings.LastIndexByte(rel, '/')
	if cut < 0 && t >= 0 {
		return do(int(t), rel)
	}
	dir, now := lastDir, time.Now()
	if dir.fd != 0 && dir.tree == t && dir.rel == rel[:max(cut, 0)] && now.Before(dir.until) {
		lastDir.fd = 0 // do may use another
	} else {
		dir.tree, dir.rel, dir.until = t, rel[:max(cut, 0)], now.Add(time.Millisecond)
		if dir.fd, err = t.open(dir.rel, unix.O_PATH|unix.O_DIRECTORY); err != nil {
			return err
		}
	}
	err = do(dir.fd, rel[cut+1:])
	dropLastDir()
	lastDir = dir
	return err
}

func (t tree) stat(rel string) (st stat, err error) {
	err = t.in(rel, func(dir int, name string) error {
		st, err = statAt(dir, name)
		return err
	})
	return st, err
}

func (t tree) readlink(rel string) (target string, err error) {
	err = t.in(rel, func(dir int, name string) error {
		var buffer [unix.PathMax]byte
		n, err := unix.Readlinkat(dir, name, buffer[:])
		target = string(buffer[:max(n, 0)])
		return err
	})
	return target, err
}

func (t tree) remove(rel string, isDir bool) error {
	if isDir {
		defer dropLastDir()
	}
	return t.in(rel, func(dir int, name string) error {
		if isDir {
			return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
		}
		return unix.Unlinkat(dir, name, 0)
	})
}

func (t tree) rename(from string, other tree, to string, flags uint) error {
	defer dropLastDir()
	return t.in(from, func(fromDir int, fromName string) error {
		return other.in(to, func(toDir int, toName string) error {
			err := unix.Renameat2(fromDir, fromName, toDir, toName, flags)
			if errors.Is(err, unix.EINVAL) && flags == unix.RENAME_NOREPLACE { // NFS lacks the flag
				if _, err := statAt(toDir, toName); err == nil {
					return unix.EEXIST
				}
				return unix.Renameat(fromDir, fromName, toDir, toName)
			}
			return err
		})
	})
}

// list returns a folder's entries, without the dots.
func (t tree) list(rel string) (entries []fuse.DirEntry, err error) {
	fd, err := t.open(rel, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var buffer [16 << 10]byte
	for {
		n, err := unix.Getdents(fd, buffer[:])
		if n <= 0 {
			return entries, err
		}
		for rest := buffer[:n]; len(rest) > 0; {
			var e fuse.DirEntry
			rest = rest[e.Parse(rest):]
			if e.Mode == 0 { // not every file system gives the type
				st, _ := statAt(fd, e.Name)
				e.Mode = st.mode & unix.S_IFMT
			}
			if e.Name != "." && e.Name != ".." {
				entries = append(entries, e)
			}
		}
	}
}

// Type implements policy.Host. It needs no lock.
func (t tree) Type(rel string) (fs.FileMode, bool) {
	fd, err := t.open(rel, unix.O_PATH)
	if err != nil {
		return 0, false
	}
	defer unix.Close(fd)
	st, err := statAt(fd, "")
	return kindOf(st.mode), err == nil
}

// Content implements policy.Host.
func (t tree) Content(rel string) (io.ReadCloser, error) {
	st, err := t.stat(rel)
	if err != nil {
		return nil, err
	} else if !st.isFile() {
		return nil, fs.ErrNotExist
	}
	return t.openFile(rel, &st, unix.O_RDONLY)
}

// Line implements policy.Host.
func (t tree) Line(rel string) string {
	fd, err := t.open(rel, unix.O_RDONLY)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var buffer [unix.PathMax]byte
	n, _ := unix.Pread(fd, buffer[:], 0)
	line, _, _ := strings.Cut(string(buffer[:max(n, 0)]), "\n")
	return strings.TrimSpace(line)
}

// key tells one file from another, even from an earlier one that had its inode.
type key struct {
	dev, ino uint64
	born     int64
}

// stat is a file's metadata. Times are in nanoseconds.
type stat struct {
	key
	size, stored          int64 // the latter is its room on the disk
	atime, mtime, ctime   int64
	mode, nlink, uid, gid uint32
}

// statAt takes an empty name for dir itself.
func statAt(dir int, name string) (stat, error) {
	var x unix.Statx_t
	if err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &x); err != nil {
		return stat{}, err
	}
	nanos := func(t unix.StatxTimestamp) int64 { return min(max(t.Sec, -9e9), 9e9)*1e9 + int64(t.Nsec) }
	return stat{
		key:  key{unix.Mkdev(x.Dev_major, x.Dev_minor), x.Ino, nanos(x.Btime)},
		size: int64(x.Size), stored: int64(x.Blocks) * 512, atime: nanos(x.Atime), mtime: nanos(x.Mtime), ctime: nanos(x.Ctime),
		mode: uint32(x.Mode), nlink: x.Nlink, uid: x.Uid, gid: x.Gid,
	}, nil
}

func (st *stat) isDir() bool  { return st.mode&unix.S_IFMT == unix.S_IFDIR }
func (st *stat) isFile() bool { return st.mode&unix.S_IFMT == unix.S_IFREG }
func (st *stat) isLink() bool { return st.mode&unix.S_IFMT == unix.S_IFLNK }

// stamp changes when a file is written or its mode is set, but not when it is renamed.
type stamp struct {
	size, mtime int64
	mode        uint32
}

func (st *stat) stamp() stamp { return stamp{st.size, st.mtime, st.mode} }

// kindOf returns the type of a file that has the given mode. Sockets, pipes and devices are all irregular.
func kindOf(mode uint32) fs.FileMode {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return 0
	case unix.S_IFDIR:
		return fs.ModeDir
	case unix.S_IFLNK:
		return fs.ModeSymlink
	}
	return fs.ModeIrregular
}

// describe returns the stored form of the entry rel, which st is of.
func (t tree) describe(rel string, st *stat) *journal.Entry {
	e := &journal.Entry{Mode: kindOf(st.mode) | fs.FileMode(st.mode).Perm(), Ino: st.ino, MTime: st.mtime, CTime: st.ctime, UID: int(st.uid), GID: int(st.gid)}
	if st.mode&unix.S_ISVTX != 0 {
		e.Mode |= fs.ModeSticky
	}
	if st.isFile() {
		e.Size = st.size
	} else if st.isLink() {
		target, _ := t.readlink(rel) // if it has just gone, so has the change's subject
		e.Link = protocol.Text(target)
	}
	return e
}

// openFile opens the regular file that st describes, and nothing that has taken its place.
func (t tree) openFile(rel string, st *stat, flags int) (*os.File, error) {
	fd, err := t.open(rel, flags)
	if err != nil {
		return nil, err
	}
	if now, err := statAt(fd, ""); err != nil || now.key != st.key {
		unix.Close(fd)
		return nil, unix.ESTALE
	}
	// Without O_NONBLOCK, package os does not try to poll it.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
	return os.NewFile(uintptr(fd), ""), nil
}

// copyData fills an empty file with another's first size bytes. Holes stay holes, and blocks are shared where the file system can.
func copyData(to, from *os.File, size int64) error {
	if size > 1<<20 && unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil {
		return to.Truncate(size)
	}
	for at := int64(0); at < size; {
		start, err := from.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
			break
		} else if err != nil {
			return err
		}
		end, err := from.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		at = min(end, size)
		if err := copyRange(to, from, start, at); err != nil {
			return err
		}
	}
	return to.Truncate(size)
}

func copyRange(to, from *os.File, start, end int64) error {
	for _, file := range []*os.File{to, from} {
		if _, err := file.Seek(start, io.SeekStart); err != nil {
			return err
		}
	}
	_, err := io.Copy(to, io.LimitReader(from, end-start))
	return err
}
