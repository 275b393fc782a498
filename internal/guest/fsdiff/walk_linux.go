package fsdiff

import (
	"crypto/sha256"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/racy"
)

const (
	// These bound the memory that a tree made by the code can cost the guest.
	maxNodes     = 400_000
	maxNameBytes = 32 << 20
	maxDepth     = 128

	// EntryCost is charged for each entry, so that empty files fill a disk too.
	EntryCost = 256
	// fileCost is the least that hashing a file takes from a budget.
	fileCost = 8 << 10
	// rehashSize is the largest file that is hashed again rather than waited for.
	rehashSize = 1 << 20
	// tick is the longest step of the clock that stamps files.
	tick = 10 * time.Millisecond

	openFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
)

// pass is one walk over a Set.
type pass struct {
	set     *Set
	measure bool      // keep no nodes
	now     time.Time // by the clock that stamps files
	// spare holds a second walker while that is idle. Most of the work is the kernel's, so two nearly halve the time.
	spare chan *walker

	budget, nodes, nameBytes atomic.Int64
	imageNodes               atomic.Int64
	sizes                    []atomic.Int64
	partial, mustWait        atomic.Bool
}

// walker is one goroutine's part in a pass.
type walker struct {
	*pass
	buf []byte
}

const bufSize = 32 << 10

func (p *pass) run(prev *Tree, budget int64) *Tree {
	w := &walker{p, make([]byte, bufSize)}
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // at 0 every file counts as racy, which is safe
	w.now, w.sizes, w.spare = time.Unix(now.Unix()), make([]atomic.Int64, len(w.set.roots)), make(chan *walker, 1)
	w.spare <- &walker{pass: p}
	w.budget.Store(budget)
	tree := &Tree{set: w.set, roots: make([]node, len(w.set.roots)), sizes: make([]int64, len(w.set.roots))}
	for i, root := range w.set.roots {
		var st unix.Stat_t
		var old *node
		if prev != nil {
			old = &prev.roots[i]
		}
		n := &tree.roots[i]
		if fd := root.reopen(); fd >= 0 {
			defer unix.Close(fd)
			root.fd = fd
		} else if root.name != "" {
			n.name, n.mode = root.path, unix.S_IFDIR|0o755
			continue
		}
		if unix.Fstat(root.fd, &st) != nil {
			n.partial = true
			continue
		}
		n.name = root.path
		if root.layer != nil {
			root.path = "" // the walk starts at the top of the layer
		}
		w.visit(place{root: i, fd: root.fd, path: strings.TrimSuffix(root.path, "/")}, n, old, &st)
		tree.sizes[i] = w.sizes[i].Load()
	}
	tree.Partial = w.partial.Load()
	if w.mustWait.Load() {
		time.Sleep(tick)
	}
	return tree
}

// place is where an entry is: name in the folder fd, or fd itself for a root.
type place struct {
	root, depth, fd int
	name, path      string // path is set for folders only
}

func (w *walker) visit(at place, n, old *node, st *unix.Stat_t) {
	n.stamp(st)
	if w.set.baseline.isOld(st) && n.mode&unix.S_IFMT != unix.S_IFDIR || w.set.baseline.isUntouched(at, st) {
		return
	}
	if !w.set.baseline.isOld(st) {
		w.sizes[at.root].Add(EntryCost)
	}
	switch n.mode & unix.S_IFMT {
	case unix.S_IFDIR:
		if !w.set.baseline.isOld(st) {
			w.sizes[at.root].Add(st.Blocks * 512)
		}
		if at.depth > maxDepth || !w.open(at, st, 0o500, func(fd int) bool { return w.list(at, fd, n, old, w.set.baseline.holds(st)) }) {
			n.partial = true
			w.partial.Store(true)
		}
	case unix.S_IFREG:
		w.sizes[at.root].Add(st.Blocks * 512 / max(int64(st.Nlink), 1))
		if !w.measure {
			w.hash(at, n, old, st)
		}
	case unix.S_IFLNK:
		if size, err := unix.Readlinkat(at.fd, at.name, w.buf); err == nil && !w.measure {
			n.content = string(w.buf[:size])
			w.nameBytes.Add(int64(size))
		}
	}
}

// open passes an entry's descriptor to use. The code may have made its own
// entry unreadable; the permission is then added for as long as use runs.
func (w *walker) open(at place, st *unix.Stat_t, need uint32, use func(fd int) bool) bool {
	mode := st.Mode & 0o7777
	chmodded := mode&need != need && int(st.Uid) == w.set.uid
	fd := at.fd
	if at.name == "" {
		chmodded = chmodded && unix.Fchmod(fd, mode|need) == nil
	} else {
		chmodded = chmodded && unix.Fchmodat(at.fd, at.name, mode|need, 0) == nil
		var err error
		if fd, err = unix.Openat(at.fd, at.name, openFlags, 0); err != nil {
			if chmodded {
				_ = unix.Fchmodat(at.fd, at.name, mode, 0)
			}
			return errors.Is(err, unix.ENOENT) // what has just been removed holds nothing
		}
		defer unix.Close(fd)
	}
	ok := use(fd)
	if chmodded && unix.Fchmod(fd, mode) == nil {
		_ = unix.Fstat(fd, st) // chmod moved its ctime
	}
	return ok
}

func (w *walker) list(at place, fd int, n, old *node, inLayer bool) bool {
	var fs unix.Statfs_t
	r := &w.set.roots[at.root]
	n.opaque = r.layer != nil && isOpaque(fd)
	if at.name != "" && !inLayer && (at.path != r.path && w.set.isRoot(at.path) || slices.Contains(w.set.skip, at.path) || unix.Fstatfs(fd, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0) {
		return true // walked on its own, or beyond the code's reach
	}
	if _, err := unix.Seek(fd, 0, io.SeekStart); err != nil {
		return false
	}
	var names []string
	for {
		size, err := unix.ReadDirent(fd, w.buf)
		if err != nil {
			return errors.Is(err, unix.ENOENT)
		}
		if size == 0 {
			break
		}
		var count int
		_, count, names = unix.ParseDirent(w.buf[:size], -1, names)
		if w.nodes.Add(int64(count)) > maxNodes || w.nameBytes.Add(int64(size)) > maxNameBytes || r.limited && w.imageNodes.Add(int64(count)) > maxImageNodes {
			return false
		}
	}
	if r.layer != nil {
		names = slices.DeleteFunc(names, func(name string) bool { return !r.layer.leadsTo(at.path + "/" + name) })
	}
	if !w.measure {
		slices.Sort(names)
		n.children = make([]node, 0, len(names))
	}
	var before []node
	if old != nil {
		before = old.children
	}
	var st unix.Stat_t
	var unkept node
	var handedOver sync.WaitGroup
	for _, name := range names {
		if unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		for len(before) > 0 && before[0].name < name {
			before = before[1:]
		}
		var counterpart *node
		if len(before) > 0 && before[0].name == name {
			counterpart = &before[0]
		}
		child := place{root: at.root, depth: at.depth + 1, fd: fd, name: name}
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			child.path = at.path + "/" + name
		} else if w.set.hasFileRoots && w.set.isFileRoot(at.path+"/"+name, &st) {
			continue
		}
		own := &unkept
		if !w.measure {
			n.children = append(n.children, node{name: name}) // within its capacity, so none moves
			own = &n.children[len(n.children)-1]
		}
		if w.measure || child.path == "" || !w.handOver(&handedOver, child, own, counterpart, st) {
			w.visit(child, own, counterpart, &st)
		}
	}
	handedOver.Wait()
	return true
}

// handOver has the spare walker visit a folder, if it is idle.
func (w *walker) handOver(wait *sync.WaitGroup, at place, n, old *node, st unix.Stat_t) bool {
	select {
	case other := <-w.spare:
		if other.buf == nil {
			other.buf = make([]byte, bufSize)
		}
		wait.Go(func() {
			other.visit(at, n, old, &st)
			w.spare <- other
		})
		return true
	default:
		return false
	}
}

// hash fills in a file's digest if that is known already or within the budget.
func (w *walker) hash(at place, n, old *node, st *unix.Stat_t) {
	racyFor := racy.Left(time.Unix(0, n.ctime), w.now)
	cost := max(n.size, fileCost)
	switch {
	case old != nil && old.sameStamp(n) && !old.isRacy:
		n.content = old.content
	case cost <= w.budget.Load():
		w.budget.Add(-cost)
		w.open(at, st, 0o400, func(fd int) bool {
			n.content = digest(fd, n.size, w.buf)
			return true
		})
		n.ctime = st.Ctim.Nano()
	}
	n.isRacy = racyFor > 0 && n.content != "" && n.size <= rehashSize
	// Waiting a tick does not help on a coarse file system, nor with another machine's clock.
	if racyFor > 0 && racyFor < time.Minute && !n.isRacy && st.Ctim.Nsec != 0 {
		w.mustWait.Store(true)
	}
}

func digest(fd int, size int64, buf []byte) string {
	h := sha256.New()
	for offset := int64(0); offset < size; {
		n, err := unix.Pread(fd, buf[:min(int64(len(buf)), size-offset)], offset)
		if err != nil || n == 0 {
			return ""
		}
		h.Write(buf[:n])
		offset += int64(n)
	}
	return string(h.Sum(nil))
}
