package fsdiff

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

// A folder of the image may be large, and the code changes little of it. So a scan walks only what the root's writable
// layer has of that folder, and Diff looks in the image for the entries that one of its two trees lacks.

// maxImageNodes bounds the walk of a folder of the image where the layers are out of sight.
const maxImageNodes = 5000

// opaqueAttribute marks a folder of the writable layer through which nothing of the image shows.
const opaqueAttribute = "user.overlay.opaque"

// layer is what a root needs that is a folder of a writable root.
type layer struct {
	image  int    // open on the image, as it was at the start
	folder string // the root's path, without links
}

// WithLayered is With for a folder of a writable root. upper is open on the writable layer, and image on all that lies beneath that.
func (s *Set) WithLayered(folder string, upper, image int) (*Set, error) {
	real, err := filepath.EvalSymlinks(folder)
	fd := -1
	if err == nil {
		fd, err = unix.Openat(upper, ".", openFlags, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("opening %s to follow its changes: %w", folder, err)
	}
	more := *s
	more.roots = append(slices.Clip(s.roots), root{path: folder, fd: fd, parent: -1, layer: &layer{image, real}})
	return &more, nil
}

// WithLimited is WithLayered for a root whose layers the guest cannot see. Past a few thousand entries a tree is Partial.
func (s *Set) WithLimited(folder string) (*Set, error) {
	more, err := s.With(strings.TrimSuffix(folder, "/") + "/.") // it may be a link
	if err == nil {
		added := &more.roots[len(more.roots)-1]
		added.path, added.limited = strings.TrimSuffix(folder, "/"), true
		more.skip = append(slices.Clip(s.skip), "/proc", "/sys", "/dev")
	}
	return more, err
}

// leadsTo reports whether a path of the layer is in its folder or on the way there.
func (l *layer) leadsTo(path string) bool {
	return slashpath.Within(path, l.folder) || slashpath.Within(l.folder, path)
}

func isOpaque(fd int) bool {
	var value [1]byte
	n, _ := unix.Fgetxattr(fd, opaqueAttribute, value[:])
	return n == 1 && value[0] == 'y'
}

// version is an entry as the code saw it at one time. Its node is nil if there was none.
type version struct {
	*node
	merged bool // it is a folder, and also has the entries that the image has there
}

// diffRoot is Diff for the two nodes of the layer itself. It spells paths as the root does.
func (l *layer) diffRoot(old, now *node, emit func(protocol.Entry)) {
	l.diffChildren("", version{old, true}, version{now, true}, func(e protocol.Entry) {
		if path := string(e.Path); slashpath.Within(path, l.folder) {
			e.Path = protocol.Text(filepath.Join(now.name, path[len(l.folder):]))
			emit(e)
		}
	})
}

func (l *layer) diff(parent string, old, now version, emit func(protocol.Entry)) {
	switch {
	case old.node == nil && now.node == nil:
	case old.node == nil:
		emit(now.entry(parent, protocol.Created))
		l.diffChildren(parent+now.name, old, now, emit)
	case now.node == nil:
		l.diffChildren(parent+old.name, old, now, emit)
		emit(old.entry(parent, protocol.Deleted))
	case old.isDir() != now.isDir():
		l.diff(parent, old, version{}, emit)
		l.diff(parent, version{}, now, emit)
	default:
		if now.differs(old.node) {
			emit(now.entry(parent, protocol.Modified))
		}
		if now.isDir() {
			l.diffChildren(parent+now.name, old, now, emit)
		}
	}
}

func (l *layer) diffChildren(dir string, old, now version, emit func(protocol.Entry)) {
	var names []string
	for _, v := range []version{old, now} {
		if v.node == nil {
			continue
		} else if v.partial {
			return
		}
		for i := range v.children {
			names = append(names, v.children[i].name)
		}
	}
	if old.merged != now.merged {
		names = append(names, l.list(dir)...)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if !l.leadsTo(dir + "/" + name) {
			continue
		}
		was, is := old.own(name), now.own(name)
		var original *node
		if (old.merged || now.merged) && (was == nil || is == nil || was.isDir() || is.isDir()) {
			original = l.original(dir, name, is)
		}
		l.diff(dir+"/", old.shown(was, original), now.shown(is, original), emit)
	}
}

// own returns the entry that the writable layer has in the folder v, or nil.
func (v version) own(name string) *node {
	if v.node == nil {
		return nil
	}
	i, found := slices.BinarySearchFunc(v.children, name, func(n node, name string) int { return strings.Compare(n.name, name) })
	if !found {
		return nil
	}
	return &v.children[i]
}

// shown returns what the code saw of an entry of the folder v, given the layer's and the image's. Either may be nil.
func (v version) shown(own, original *node) version {
	merged := v.merged && original != nil && original.isDir()
	switch {
	case own == nil && v.merged:
		return version{original, merged}
	case own == nil || own.mode&unix.S_IFMT == unix.S_IFCHR: // the kernel's mark of a deletion
		return version{}
	}
	return version{own, merged && own.isDir() && !own.opaque}
}

// original returns the image's entry, or nil. It hashes a file only if that may have the content of now.
func (l *layer) original(dir, name string, now *node) *node {
	path := "." + dir + "/" + name
	var st unix.Stat_t
	if unix.Fstatat(l.image, path, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return nil
	}
	n := &node{name: name}
	n.stamp(&st)
	switch kind := n.mode & unix.S_IFMT; {
	case now == nil || now.content == "":
	case kind == unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		size, _ := unix.Readlinkat(l.image, path, target)
		n.content = string(target[:max(size, 0)])
	case kind == unix.S_IFREG && n.size == now.size:
		if fd, err := unix.Openat(l.image, path, openFlags, 0); err == nil {
			n.content = digest(fd, n.size, make([]byte, min(n.size, bufSize)))
			unix.Close(fd)
		}
	}
	return n
}

func (l *layer) list(dir string) []string {
	fd, err := unix.Openat(l.image, "."+dir, openFlags|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	folder := os.NewFile(uintptr(fd), dir)
	defer folder.Close()
	names, _ := folder.Readdirnames(-1) // the image does not change
	return names
}
