package agent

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

	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/guest/fsdiff"
	"github.com/sable/sable/internal/protocol"
)

// maxRefused bounds the entries of one push that may fail without failing it all.
const maxRefused = 8

// entryRoom is about what an entry takes besides its content.
const entryRoom = 4<<10 + 256

// copies is the guest's side of the folders that the host copies in and back.
type copies struct {
	set     *fsdiff.Set
	tracker *tracker
	roots   []string

	mu     sync.Mutex
	last   *fsdiff.Tree // as the host knows them
	hashed *fsdiff.Tree // the tracker's tree whose hashes were last used
}

func newCopies(config *protocol.Config, tracker *tracker) *copies {
	c := &copies{set: tracker.set, tracker: tracker, roots: protocol.Strings(config.Copied)}
	if len(c.roots) > 0 {
		c.last = c.set.Scan(nil, 0)
	}
	return c
}

// changes sends what has changed since it last did.
func (c *copies) changes(conn *protocol.Conn) protocol.Listed {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil {
		return protocol.Listed{}
	}
	before, out := c.last, protocol.NewBatcher(conn)
	// Reuse the hashes that the last call made. With them the host can recognise a moved file whose content it has not fetched.
	switch tracked, current := c.tracker.latest(c.set); {
	case tracked == c.hashed:
		c.last = c.set.Scan(before, firstBudget)
	case current: // a call has just ended, and left nothing running
		c.last, c.hashed = tracked, tracked
	default:
		c.last, c.hashed = c.set.Scan(tracked, firstBudget), tracked
	}
	fsdiff.Diff(before, c.last, func(e protocol.Entry) {
		if slices.ContainsFunc(c.roots, func(root string) bool { return strings.HasPrefix(string(e.Path)+"/", root+"/") }) {
			out.Add(e)
		}
	})
	listed := out.Close()
	listed.Truncated = listed.Truncated || before.PartialIn(c.roots) || c.last.PartialIn(c.roots)
	return listed
}

// latest returns the tracker's newest tree, or nil before the first call. current says that a scan of set would find the same.
func (t *tracker) latest(set *fsdiff.Set) (tree *fsdiff.Tree, current bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.last, t.quiet && t.set == set
}

// fetch sends each file, up to the size at which it was listed, or why it cannot.
func fetch(conn *protocol.Conn, files []protocol.Entry) error {
	buf := make([]byte, protocol.Chunk)
	for _, e := range files {
		var fd int
		chmods := tempChmods{}
		err := chmods.during(string(e.Path), 0o400, func() (err error) {
			fd, err = openResolved(string(e.Path), unix.O_RDONLY)
			return err
		})
		chmods.restore()
		if err == nil {
			f := os.NewFile(uintptr(fd), string(e.Path))
			_, err = io.CopyBuffer(conn, io.LimitReader(f, e.Size), buf)
			f.Close()
		}
		if err == nil {
			err = conn.Send(protocol.KindEOF, nil)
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
// the host does not listen until then. It tells credit of the room that they take, before they take it.
func (c *copies) receive(conn *protocol.Conn, credit func(bytes int64)) (refused []protocol.Refused, failure error) {
	chmods := tempChmods{}
	defer chmods.restore()
	for {
		kind, payload, err := conn.Recv()
		var batch []protocol.Entry
		switch {
		case err != nil:
			return nil, err
		case kind == protocol.KindEOF:
			return refused, failure
		case protocol.Decode(payload, &batch) != nil || len(batch) != 1:
			return nil, protocol.ErrProtocol
		}
		e, fd := &batch[0], -1
		if e.Change != protocol.Deleted {
			credit(entryRoom)
		}
		err = chmods.during(string(e.Path), 0o200, func() (err error) {
			fd, err = place(e, chmods, slices.Contains(c.roots, string(e.Path)))
			return err
		})
		if e.Change != protocol.Deleted && e.Mode.IsRegular() {
			fillErr := fill(conn, fd, e, credit) // even after a failure, since the content must be read
			err = cmp.Or(err, fillErr)
			delete(chmods, string(e.Path))
		}
		if err != nil && len(refused) < maxRefused {
			refused = append(refused, protocol.Refused{Path: e.Path, Why: termsafe.Line(err.Error(), 200)})
		} else if err != nil {
			failure = fileError("copy the host's folders into the sandbox, at", string(e.Path), err)
		}
	}
}

// place makes or removes an entry. For a regular file it returns a descriptor to fill, and else -1.
// A root is never replaced, even where it is no mount point, since it is watched by its descriptor.
func place(e *protocol.Entry, chmods tempChmods, root bool) (int, error) {
	dir, name, err := resolve(string(e.Path), resolveOptions{})
	if err != nil {
		if e.Change == protocol.Deleted && !errors.Is(err, unix.EACCES) {
			err = nil
		}
		return -1, err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	exists := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil
	isDir, wantDir := exists && st.Mode&unix.S_IFMT == unix.S_IFDIR, e.Change != protocol.Deleted && e.Mode.IsDir()
	if exists && !root && (!isDir || !wantDir) {
		flags := 0
		if isDir {
			flags = unix.AT_REMOVEDIR
		}
		// What stays is a mount point, or a folder that holds what the host does not know of.
		if err := unix.Unlinkat(dir, name, flags); errors.Is(err, unix.EACCES) && e.Change == protocol.Deleted {
			return -1, err
		}
	}
	switch {
	case e.Change == protocol.Deleted:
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
	chmods[string(e.Path)] = uint32(e.Mode.Perm()) // it may be read-only, so it gets its mode last
	return -1, nil
}

// fill reads a file's content, even if there is nowhere to put it. It closes fd.
func fill(conn *protocol.Conn, fd int, e *protocol.Entry, credit func(int64)) error {
	if fd < 0 {
		_, err := conn.WriteTo(io.Discard)
		return err
	}
	out := &discardOnError{f: os.NewFile(uintptr(fd), string(e.Path)), credit: credit}
	_, err := conn.WriteTo(out)
	err = errors.Join(err, out.err, unix.Fchmod(fd, uint32(e.Mode.Perm())), out.f.Close())
	stamp := unix.NsecToTimespec(e.ModTime)
	return errors.Join(err, unix.UtimesNanoAt(unix.AT_FDCWD, string(e.Path), []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW))
}

// discardOnError keeps its first error, and discards from then on.
type discardOnError struct {
	f      *os.File
	credit func(int64)
	err    error
}

func (w *discardOnError) Write(p []byte) (int, error) {
	if w.err == nil {
		w.credit(int64(len(p)))
		_, w.err = w.f.Write(p)
	}
	return len(p), nil
}

// tempChmods holds, by path, the modes to restore on entries whose permissions were widened for a moment, as the code could
// do itself.
type tempChmods map[string]uint32

// during calls try. If that lacks permission, it adds the permissions that are needed to file and the folders above it, and
// calls try again.
func (t tempChmods) during(file string, need uint32, try func() error) error {
	if err := try(); !errors.Is(err, unix.EACCES) {
		return err
	}
	prefix := "/"
	for _, name := range elements(file) {
		prefix = path.Join(prefix, name)
		var st unix.Stat_t
		if unix.Lstat(prefix, &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFLNK {
			break
		}
		want := need
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			want = need | 0o100
		}
		if mode := st.Mode & 0o1777; mode&want != want && unix.Chmod(prefix, mode|want) == nil {
			if _, ok := t[prefix]; !ok {
				t[prefix] = mode
			}
		}
	}
	return try()
}

// restore goes from the innermost entry outward, so that each is still in reach.
func (t tempChmods) restore() {
	for _, file := range slices.Backward(slices.Sorted(maps.Keys(t))) {
		_ = unix.Chmod(file, t[file]) // the code may have removed it
	}
}
