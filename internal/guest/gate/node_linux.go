package gate

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/policy"
)

// node is an inode that the kernel knows.
type node struct {
	id, lookups uint64
	shown       uint64
	stat        stat   // as it was when it was last seen under one of its names
	links       []link // none once it has been removed
	dir         *dirNode
	source      source
	file        *os.File // see openFiles
	writable    bool     // of file
	// refund is the room that a removed file gives back once it is no longer open.
	refund int64
}

type link struct {
	dir  *node
	name string
}

// dirNode is what only a folder's node has.
type dirNode struct {
	// children has nil for a name that the kernel was told is missing.
	children map[string]*node
	entry    entry
	epoch    int
	watch    int // or 0
	// changed is when an entry last came or went on the side that the folder's times are not taken from.
	changed int64
}

// What a node and a name cost, with their places in maps.
const (
	nodeBytes = 320
	dirBytes  = 400
	nameBytes = 64
)

func (n *node) bytes() int {
	if n.dir != nil {
		return nodeBytes + dirBytes + len(n.dir.entry.Path)
	}
	return nodeBytes
}

func (f *folder) newNode(e *entry) *node {
	f.lastNode++
	n := &node{id: f.lastNode, shown: e.shown, stat: e.stat, source: e.source}
	f.nodes[n.id] = n
	if e.isDir() {
		n.dir = &dirNode{children: map[string]*node{}, entry: *e, epoch: f.epoch}
		f.g.watcher.add(f, n)
	} else {
		f.byKey[e.key] = n
	}
	f.g.nodeBytes += n.bytes()
	return n
}

// is reports whether e is what the node stands for.
func (n *node) is(e *entry) bool {
	return (n.stat.key == e.key || e.isLooseFolder()) && n.stat.mode&unix.S_IFMT == e.mode&unix.S_IFMT
}

// attach returns the node for an entry that is in dir.
func (f *folder) attach(dir *node, name string, e *entry) *node {
	n := dir.dir.children[name]
	if n == nil || !n.is(e) {
		if n = f.byKey[e.key]; n == nil || !n.is(e) || f.mustStandApart(n, e) {
			n = f.newNode(e)
		}
		f.link(n, dir, name)
	}
	f.saw(n, e)
	return n
}

// mustStandApart reports whether another name of n's file needs a node of its own. A write
// does not say which name it came by, and one to a held name must go to a copy of that name alone.
func (f *folder) mustStandApart(n *node, e *entry) bool {
	if e.nlink == 1 || e.source == inLayer {
		return false
	}
	lands := func(name *entry) bool { return name.Rule == policy.Plain && f.isLive(name) }
	first, err := f.entryOf(n)
	return err == nil && (!lands(&first) || !lands(e))
}

// saw notes how a node's entry is now.
func (f *folder) saw(n *node, e *entry) {
	n.stat, n.source = e.stat, e.source
	if n.dir != nil {
		f.g.nodeBytes += len(e.Path) - len(n.dir.entry.Path)
		n.dir.entry, n.dir.epoch = *e, f.epoch
	}
}

// repoint has a node stand for a copy of its file. Any name that it does not keep gets a node of its own.
func (f *folder) repoint(n *node, e *entry, keep ...link) {
	if n == nil {
		return
	}
	if n.dir != nil {
		f.saw(n, e)
		f.g.watcher.add(f, n)
		return
	}
	if n.stat.key != e.key {
		for _, l := range slices.Clone(n.links) {
			if !slices.Contains(keep, l) {
				f.unlink(l.dir, l.name)
				f.forgetName(l.dir, l.name)
			}
		}
		f.g.files.close(n)
		f.dropKey(n)
		f.byKey[e.key] = n
	}
	f.saw(n, e)
}

func (f *folder) dropKey(n *node) {
	if f.byKey[n.stat.key] == n {
		delete(f.byKey, n.stat.key)
	}
}

// link gives a name to a node, or with nil notes that the kernel takes it for missing.
func (f *folder) link(n, dir *node, name string) {
	f.unlink(dir, name)
	dir.dir.children[name] = n
	f.g.nodeBytes += nameBytes + len(name)
	if n != nil {
		n.links = append(n.links, link{dir, name})
	}
}

func (f *folder) unlink(dir *node, name string) {
	n, known := dir.dir.children[name]
	if !known {
		return
	}
	delete(dir.dir.children, name)
	f.g.nodeBytes -= nameBytes + len(name)
	if n != nil {
		n.links = slices.DeleteFunc(n.links, func(l link) bool { return l == link{dir, name} })
		if n.dir != nil {
			f.epoch++
		}
	}
}

// Forget is told when the kernel drops a node.
func (f *folder) Forget(id, lookups uint64) {
	f.g.mu.Lock()
	defer f.g.mu.Unlock()
	n := f.nodes[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	if n.lookups -= min(lookups, n.lookups); n.lookups > 0 {
		return
	}
	for len(n.links) > 0 {
		f.unlink(n.links[0].dir, n.links[0].name)
	}
	if n.dir != nil {
		for name := range n.dir.children {
			f.unlink(n, name)
		}
		f.g.watcher.remove(n)
	}
	f.g.files.close(n)
	f.dropKey(n)
	delete(f.nodes, id)
	delete(f.early, n)
	f.g.nodeBytes -= n.bytes()
	f.g.grown -= n.refund
}

// crowded reports whether the gate should learn of no entry that it can do without.
func (g *gate) crowded() bool { return g.nodeBytes > maxNodeBytes/8*7 }

// makeRoom asks the kernel to forget some files, and puts the request off if there is no room for another node.
func (f *folder) makeRoom() error {
	if !f.g.crowded() {
		return nil
	}
	for _, other := range f.g.folders {
		asked := 0
		for _, n := range other.nodes { // in no order
			if n.dir == nil && len(n.links) > 0 && !other.isCovered(n.links[0].dir.dir.entry.Path, n.links[0].name) {
				other.forgetName(n.links[0].dir, n.links[0].name)
			}
			asked++
			if asked == 16 {
				break
			}
		}
	}
	if f.g.nodeBytes > maxNodeBytes {
		return errLater
	}
	return nil
}

// entryOf returns a node's entry under one of its names, or ENOENT if it has lost them all.
func (f *folder) entryOf(n *node) (entry, error) {
	if n.dir != nil && len(n.links) == 0 && (n.id == fuse.FUSE_ROOT_ID || f.File != "") {
		e, err := f.top()
		if err == nil {
			f.saw(n, &e)
		}
		return e, err
	}
	for len(n.links) > 0 {
		l := n.links[0]
		dir, err := f.dirOf(l.dir)
		var e entry
		if err == nil {
			e, err = f.child(dir, l.name)
		}
		switch {
		case err == nil && n.is(&e):
			f.saw(n, &e)
			return e, nil
		case err == nil && n.id == fuse.FUSE_ROOT_ID && e.isFile(): // a single file that the host has replaced
			f.repoint(n, &e, l)
			return e, nil
		case err != nil && !isAbsent(err), n.id == fuse.FUSE_ROOT_ID:
			return entry{}, errors.Join(err, unix.ESTALE)
		}
		f.unlink(l.dir, l.name)
		f.forgetName(l.dir, l.name)
	}
	return entry{}, unix.ENOENT
}

// dirOf is entryOf for a folder whose metadata does not matter.
func (f *folder) dirOf(n *node) (*entry, error) {
	if n == nil || n.dir == nil {
		return nil, unix.ENOTDIR
	}
	if n.dir.epoch != f.epoch {
		if _, err := f.entryOf(n); err != nil {
			return nil, err
		}
	}
	return &n.dir.entry, nil
}

// node returns the one that a request names. The kernel names only those that it was given.
func (f *folder) node(id uint64) (*node, error) {
	if n := f.nodes[id]; n != nil {
		return n, nil
	}
	return nil, unix.ESTALE
}

// spot is a name in a folder, as a request gives it.
type spot struct {
	link
	parent entry
}

func (f *folder) spot(dir uint64, name string) (spot, error) {
	if len(name) > unix.NAME_MAX {
		return spot{}, unix.ENAMETOOLONG
	}
	n := f.nodes[dir]
	parent, err := f.dirOf(n)
	if err != nil {
		return spot{}, err
	}
	return spot{link{n, name}, *parent}, nil
}

// noteChange has the folder's times show a change to the spot's name that the host's folder has not had.
func (s *spot) noteChange(live bool) {
	if !live && s.parent.merged {
		s.dir.dir.changed = time.Now().UnixNano()
	}
}

// known returns the node that has the spot's name, if the kernel knows one. A spot that no request gave has no folder's node.
func (s *spot) known() *node {
	if s.dir == nil {
		return nil
	}
	return s.dir.dir.children[s.name]
}
