package guest

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/snapshot"
	"github.com/sable/sable/internal/wire"
)

// maxRefused bounds the entries of one push that may fail without failing it all.
const maxRefused = 8

// copies is the guest's side of the folders that the host copies in and back.
type copies struct {
	set   *snapshot.Set
	roots []string

	mu   sync.Mutex
	last *snapshot.Tree // as the host knows them
}

func newCopies(config *wire.Config, set *snapshot.Set) *copies {
	c := &copies{set: set, roots: wire.Strings(config.Copied)}
	if len(c.roots) > 0 {
		c.last = set.Take(nil, 0)
	}
	return c
}

// changes sends what has changed since it last did.
func (c *copies) changes(conn *wire.Conn) wire.Listed {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil {
		return wire.Listed{}
	}
	before, out := c.last, entrySender{conn: conn}
	c.last = c.set.Take(before, firstBudget)
	snapshot.Diff(before, c.last, func(e wire.Entry) {
		if slices.ContainsFunc(c.roots, func(root string) bool { return strings.HasPrefix(string(e.Path)+"/", root+"/") }) {
			out.add(e)
		}
	})
	listed := out.close()
	listed.Truncated = listed.Truncated || before.Partial || c.last.Partial
	return listed
}

// fetch sends each file, up to the size at which it was listed, or why it cannot.
func fetch(conn *wire.Conn, files []wire.Entry) error {
	buf := make([]byte, wire.Chunk)
	for _, e := range files {
		var fd int
		lent := loans{}
		err := lent.during(string(e.Path), 0o400, func() (err error) {
			fd, err = openResolved(string(e.Path), unix.O_RDONLY)
			return err
		})
		lent.repay()
		if err == nil {
			f := os.NewFile(uintptr(fd), string(e.Path))
			_, err = io.CopyBuffer(conn, io.LimitReader(f, e.Size), buf)
			f.Close()
		}
		if err == nil {
			err = conn.Send(wire.KindEOF, nil)
		} else {
			err = conn.Answer(nil, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// receive applies the host's changes. It reads to the end whatever fails, since
// the host does not listen until then.
func (c *copies) receive(conn *wire.Conn) (refused []wire.Refused, failure error) {
	lent := loans{}
	defer lent.repay()
	for {
		kind, payload, err := conn.Recv()
		var batch []wire.Entry
		switch {
		case err != nil:
			return nil, err
		case kind == wire.KindEOF:
			return refused, failure
		case wire.Decode(payload, &batch) != nil || len(batch) != 1:
			return nil, wire.ErrProtocol
		}
		e, fd := &batch[0], -1
		err = lent.during(string(e.Path), 0o200, func() (err error) {
			fd, err = place(e, lent, slices.Contains(c.roots, string(e.Path)))
			return err
		})
		if e.Change != wire.Deleted && e.Mode.IsRegular() {
			err = cmp.Or(err, fill(conn, fd, e))
			delete(lent, string(e.Path))
		}
		if err != nil && len(refused) < maxRefused {
			refused = append(refused, wire.Refused{Path: e.Path, Why: inert.Line(err.Error(), 200)})
		} else if err != nil {
			failure = fileError("copy the host's folders into the sandbox, at", string(e.Path), err)
		}
	}
}

// place makes or removes an entry. For a regular file it returns a descriptor to fill, and else -1.
// A root is never replaced, even where it is no mount point, since it is watched by its descriptor.
func place(e *wire.Entry, lent loans, root bool) (int, error) {
	dir, name, err := resolve(string(e.Path), resolveOptions{})
	if err != nil {
		if e.Change == wire.Deleted && !errors.Is(err, unix.EACCES) {
			err = nil
		}
		return -1, err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	exists := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil
	isDir, wantDir := exists && st.Mode&unix.S_IFMT == unix.S_IFDIR, e.Change != wire.Deleted && e.Mode.IsDir()
	if exists && !root && (!isDir || !wantDir) {
		flags := 0
		if isDir {
			flags = unix.AT_REMOVEDIR
		}
		// What stays is a mount point, or a folder that holds what the host does not know of.
		if err := unix.Unlinkat(dir, name, flags); errors.Is(err, unix.EACCES) && e.Change == wire.Deleted {
			return -1, err
		}
	}
	switch {
	case e.Change == wire.Deleted:
		return -1, nil
	case e.Mode&fs.ModeSymlink != 0:
		return -1, unix.Symlinkat(string(e.Target), dir, name)
	case !wantDir:
		return unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	case !isDir:
		if err := unix.Mkdirat(dir, name, 0o700); err != nil {
			return -1, err
		}
	}
	lent[string(e.Path)] = uint32(e.Mode.Perm()) // it may be read-only, so it gets its mode last
	return -1, nil
}

// fill reads a file's content, even if there is nowhere to put it. It closes fd.
func fill(conn *wire.Conn, fd int, e *wire.Entry) error {
	if fd < 0 {
		_, err := conn.WriteTo(io.Discard)
		return err
	}
	out := &patientWriter{f: os.NewFile(uintptr(fd), string(e.Path))}
	_, err := conn.WriteTo(out)
	err = cmp.Or(err, out.err, unix.Fchmod(fd, uint32(e.Mode.Perm())), out.f.Close())
	stamp := unix.NsecToTimespec(e.ModTime)
	return cmp.Or(err, unix.UtimesNanoAt(unix.AT_FDCWD, string(e.Path), []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW))
}

// patientWriter keeps its first error, and discards from then on.
type patientWriter struct {
	f   *os.File
	err error
}

func (w *patientWriter) Write(p []byte) (int, error) {
	if w.err == nil {
		_, w.err = w.f.Write(p)
	}
	return len(p), nil
}

// loans holds, by path, the modes to put back on entries that were opened up
// with chmod, as the code could do itself.
type loans map[string]uint32

// during calls try, and if permission is lacking, once more with the way to file open.
func (l loans) during(file string, need uint32, try func() error) error {
	if err := try(); !errors.Is(err, unix.EACCES) {
		return err
	}
	way := "/"
	for _, name := range elements(file) {
		way = path.Join(way, name)
		var st unix.Stat_t
		if unix.Lstat(way, &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFLNK {
			break
		}
		want := need
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			want = need | 0o100
		}
		if mode := st.Mode & 0o1777; mode&want != want && unix.Chmod(way, mode|want) == nil {
			if _, ok := l[way]; !ok {
				l[way] = mode
			}
		}
	}
	return try()
}

// repay goes from the innermost entry outward, so that each is still in reach.
func (l loans) repay() {
	for _, file := range slices.Backward(slices.Sorted(maps.Keys(l))) {
		_ = unix.Chmod(file, l[file]) // the code may have removed it
	}
}
