// Package fsdiff finds what changed in a set of folders, and how large they are.
// It runs in the guest, with the code's privileges, and never follows a link.
package fsdiff

import (
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// Set is the folders and files to look at. It holds them open, so renaming a
// parent does not take one out of sight. It is safe for concurrent use.
type Set struct {
	roots        []root
	skip         []string
	hasFileRoots bool
	uid          int
	baseline     *Baseline // nil unless only what is new counts

	mu *sync.Mutex // one walk at a time, since a walk may change permissions for a while
}

type root struct {
	path string
	fd   int
	// parent is the folder of a root that is a file, and else -1. Where the file is no
	// mount point, the code can put another in its place, as `sed -i` does.
	parent int

	layer   *layer // nil unless fd is a root's writable layer
	limited bool   // see WithLimited

	// name, unless empty, is the path without links at which each scan looks for the folder, on the device dev.
	name string
	dev  uint64
}

// reopen opens the file that has the root's name now, or such a folder after FollowName, or returns -1.
func (r root) reopen() int {
	dir, name, kind := r.parent, filepath.Base(r.path), uint32(unix.S_IFREG)
	if r.name != "" {
		dir, name, kind = unix.AT_FDCWD, r.name, unix.S_IFDIR
	} else if r.parent < 0 {
		return -1
	}
	fd, err := unix.Openat(dir, name, openFlags, 0)
	if err != nil {
		return -1
	}
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != kind || r.name != "" && st.Dev != r.dev {
		unix.Close(fd)
		return -1
	}
	return fd
}

// FollowName is for a folder of the Set that the code can replace. Each scan then takes the one that has its name, and
// an empty one while none has.
func (s *Set) FollowName(folder string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.roots {
		var st unix.Stat_t
		if r := &s.roots[i]; r.path == folder && r.layer == nil && unix.Fstat(r.fd, &st) == nil {
			r.name, _ = filepath.EvalSymlinks(folder) // or it stays the folder that is open
			r.dev = st.Dev
		}
	}
}

// Open opens the paths. A path beneath another counts once, as its own root. The folders of skip are not entered.
func Open(paths []string, skip ...string) (*Set, error) {
	s := &Set{skip: skip, uid: os.Geteuid(), mu: new(sync.Mutex)}
	for _, path := range paths {
		fd, err := unix.Open(path, openFlags, 0)
		var st unix.Stat_t
		if err == nil {
			err = unix.Fstat(fd, &st)
		}
		if err != nil {
			return nil, fmt.Errorf("opening %s to follow its changes: %w", path, err)
		}
		r := root{path: path, fd: fd, parent: -1}
		if st.Mode&unix.S_IFMT != unix.S_IFDIR {
			s.hasFileRoots = true
			if r.parent, err = unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
				return nil, fmt.Errorf("opening the folder of %s to follow its changes: %w", path, err)
			}
		}
		s.roots = append(s.roots, r)
	}
	return s, nil
}

// With returns a Set that has one more folder. The two take turns to walk.
func (s *Set) With(folder string) (*Set, error) {
	if s.isRoot(folder) {
		return s, nil
	}
	more, err := Open([]string{folder}, s.skip...)
	if err != nil {
		return nil, err
	}
	more.roots, more.hasFileRoots, more.mu = slices.Concat(s.roots, more.roots), s.hasFileRoots || more.hasFileRoots, s.mu
	return more, nil
}

func (s *Set) isRoot(path string) bool {
	return slices.ContainsFunc(s.roots, func(r root) bool { return r.path == path })
}

// Scan records the Set. It hashes the files that differ from prev, which may be
// nil, until it has read about budget bytes.
func (s *Set) Scan(prev *Tree, budget int64) *Tree {
	return (&pass{set: s}).run(prev, budget)
}

// Measure returns a Tree that is good only for its Size.
func (s *Set) Measure() *Tree { return (&pass{set: s, measure: true}).run(nil, 0) }

// Tree is the state of a Set at one time. It does not change.
type Tree struct {
	set   *Set
	roots []node
	sizes []int64
	// Partial is set if some folder was too deep, too full or unreadable.
	Partial bool
}

// PartialIn is Partial for the named roots alone.
func (t *Tree) PartialIn(paths []string) bool {
	return t.Partial && slices.ContainsFunc(t.roots, func(n node) bool { return slices.Contains(paths, n.name) && n.anyPartial() })
}

func (n node) anyPartial() bool { return n.partial || slices.ContainsFunc(n.children, node.anyPartial) }

// Size returns the disk space used by the named roots.
func (t *Tree) Size(paths []string) (size int64) {
	for i := range t.roots {
		if slices.Contains(paths, t.roots[i].name) {
			size += t.sizes[i]
		}
	}
	return size
}

type node struct {
	name         string
	content      string // a file's raw SHA-256 if known, or a link's target
	children     []node // sorted by name
	ino          uint64
	size         int64
	mtime, ctime int64
	mode         uint32
	isRacy       bool // so new that an equal stamp does not prove equal content
	partial      bool // the children are unknown
	opaque       bool // in a writable layer, a folder that hides the image's
}

func (n *node) stamp(st *unix.Stat_t) {
	n.ino, n.size, n.mode, n.mtime, n.ctime = st.Ino, st.Size, st.Mode, st.Mtim.Nano(), st.Ctim.Nano()
}

func (n *node) sameStamp(o *node) bool {
	return n.ino == o.ino && n.size == o.size && n.mode == o.mode && n.mtime == o.mtime && n.ctime == o.ctime
}

func (n *node) isDir() bool { return n.mode&unix.S_IFMT == unix.S_IFDIR }

func (n *node) differs(o *node) bool {
	switch {
	case n.mode != o.mode:
		return true
	case n.content != "" && o.content != "":
		return n.content != o.content
	}
	return n.mode&unix.S_IFMT == unix.S_IFREG && !n.sameStamp(o)
}

// Diff reports the net difference between two trees of one Set, in an order in
// which it can be applied: a folder is created before what it holds, and
// deleted after.
func Diff(before, after *Tree, emit func(protocol.Entry)) {
	for i := range after.roots {
		if l := after.set.roots[i].layer; l != nil {
			l.diffRoot(&before.roots[i], &after.roots[i], emit)
		} else {
			diff("", &before.roots[i], &after.roots[i], emit)
		}
	}
}

// diff compares two versions of an entry, either of which may be nil.
func diff(parent string, old, now *node, emit func(protocol.Entry)) {
	switch {
	case old == nil:
		emit(now.entry(parent, protocol.Created))
		diffChildren(parent+now.name+"/", nil, now.children, emit)
	case now == nil:
		diffChildren(parent+old.name+"/", old.children, nil, emit)
		emit(old.entry(parent, protocol.Deleted))
	case old.isDir() != now.isDir():
		diff(parent, old, nil, emit)
		diff(parent, nil, now, emit)
	default:
		if now.differs(old) {
			emit(now.entry(parent, protocol.Modified))
		}
		if now.isDir() && !old.partial && !now.partial {
			diffChildren(parent+now.name+"/", old.children, now.children, emit)
		}
	}
}

func diffChildren(parent string, old, now []node, emit func(protocol.Entry)) {
	for len(old) > 0 || len(now) > 0 {
		switch {
		case len(now) == 0 || len(old) > 0 && old[0].name < now[0].name:
			diff(parent, &old[0], nil, emit)
			old = old[1:]
		case len(old) == 0 || now[0].name < old[0].name:
			diff(parent, nil, &now[0], emit)
			now = now[1:]
		default:
			diff(parent, &old[0], &now[0], emit)
			old, now = old[1:], now[1:]
		}
	}
}

func (n *node) entry(parent string, change protocol.Change) protocol.Entry {
	e := protocol.Entry{Path: protocol.Text(parent + n.name), Change: change, Mode: FileMode(n.mode)}
	if change == protocol.Deleted {
		return e
	}
	e.ModTime = n.mtime
	switch {
	case e.Mode.IsRegular():
		e.Size, e.SHA256 = n.size, hex.EncodeToString([]byte(n.content))
	case e.Mode&fs.ModeSymlink != 0:
		e.Size, e.Target = n.size, protocol.Text(n.content)
	}
	return e
}

// FileMode converts the type and permission bits of a stat mode.
func FileMode(mode uint32) fs.FileMode {
	perm := fs.FileMode(mode & 0o777)
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return perm
	case unix.S_IFDIR:
		return perm | fs.ModeDir
	case unix.S_IFLNK:
		return perm | fs.ModeSymlink
	}
	return perm | fs.ModeIrregular
}
