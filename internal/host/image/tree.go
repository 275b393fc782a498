package image

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// tree is an image's file system in memory. Every link is resolved here, where
// there is nothing outside the root for it to reach.
type tree struct {
	root   *node
	budget *budget
	layer  int   // how many layers have been applied, the current one included
	nodes  int64 // folders made only because a path went through them
	steps  int64 // the work done, which links and whiteouts can multiply

	owner         int // of the first entry
	severalOwners bool
}

type node struct {
	kind     kind
	children map[string]*node // of a folder
	target   string           // a symbolic link's text, or the path of a file's content
	size     int64
	time     int64
	attrs    *attributes // shared by hard links
	stored   fs.FileMode // of the file with the content
	shown    fs.FileMode // in a view
	layer    int         // the last layer that made this node or something beneath it
}

func newTree(l limits) *tree { return &tree{root: newDir(), budget: &budget{limits: l}} }

// newDir returns a folder that no entry describes, which is root's and open to all.
func newDir() *node {
	return &node{kind: kindDir, children: map[string]*node{}, attrs: &attributes{Mode: 0o755}, shown: modeOpen}
}

// applyStored lays the layer that unpack left in dir over the tree.
func (t *tree) applyStored(ctx context.Context, dir string) error {
	t.layer++
	return readIndex(ctx, dir, func(e entry, content string) error {
		if err := t.budget.admit(e); err != nil {
			return err
		}
		if t.budget.entries.Load() == 1 {
			t.owner = e.UID
		}
		t.severalOwners = t.severalOwners || e.UID != t.owner
		if err := t.apply(e, content); err != nil {
			return badEntry(string(e.Path), err.Error())
		}
		return nil
	})
}

// treeOf stacks the layers of an image.
func (s *Store) treeOf(ctx context.Context, rec record) (*tree, error) {
	if start := s.longestStart(rec.Layers); len(start.layers) > 0 && rec.Format == format && s.packerOf(rec.Layers) == codeID {
		whole, err := s.stack(ctx, start, rec.Layers)
		if err != nil {
			return nil, err
		}
		return whole.reader(), nil
	}
	t := newTree(s.limits)
	for _, folder := range rec.layerFolders() {
		if err := t.applyStored(ctx, s.path("layers", folder)); err != nil {
			return nil, err
		}
	}
	return t, t.checkLengths()
}

// checkLengths is needed since links can lead deeper than any entry's own path.
func (t *tree) checkLengths() error {
	if name := t.root.tooLong(0); name != "" {
		return checkLength(name)
	}
	return nil
}

// tooLong returns a path from n, whose own has that length, that is too long or has too long a name, or else "".
func (n *node) tooLong(length int) string {
	for base, child := range n.children {
		if len(base) > maxName || length+1+len(base) > maxPath {
			return "/" + base
		} else if rest := child.tooLong(length + 1 + len(base)); rest != "" {
			return "/" + base + rest
		}
	}
	return ""
}

var (
	errMissing   = errors.New("refers to a file that the image lacks")
	errNotFolder = errors.New("needs a folder where there is a file")
	errLoop      = errors.New("goes through too many links")
	errTooMuch   = errors.New("brings the image over its limit of entries")
)

func (t *tree) apply(e entry, content string) error {
	if t.steps > 256*t.budget.limits.entries || t.nodes > t.budget.limits.entries {
		return errTooMuch
	}
	dir, base := path.Split(string(e.Path))
	if base == "." {
		if e.Kind != kindDir {
			return errNotFolder
		}
		return nil // the root's own owner and mode count for nothing, as under Docker
	}
	if hidden, ok := strings.CutPrefix(base, whiteoutPrefix); ok {
		parent, err := t.resolve(dir, base == opaqueMarker)
		if errors.Is(err, errLoop) {
			return err
		}
		switch {
		case parent == nil: // nothing is there to hide
		case base == opaqueMarker:
			t.hideAll(parent)
		default:
			t.hide(parent, hidden)
		}
		return nil
	}

	parent, err := t.resolve(dir, true)
	if err != nil {
		return err
	}
	n := node{kind: e.Kind, time: e.Time, attrs: new(e.attributes)}
	switch e.Kind {
	case kindDir:
		n.children = map[string]*node{}
		if old := parent.children[base]; old != nil && old.kind == kindDir {
			n.children = old.children
		}
	case kindFile:
		n.target, n.size, n.stored = content, e.Size, e.storedMode()
	case kindSymlink:
		n.target = string(e.Link)
	case kindHardLink:
		dir, base := path.Split(string(e.Link))
		from, err := t.resolve(dir, false)
		if err != nil {
			return err
		}
		source := from.children[base]
		if source == nil || source.kind == kindDir {
			return errMissing
		}
		// Runtimes apply a link's owner and mode to the file, whatever name it is reached by.
		n = *source
		n.attrs.UID, n.attrs.GID, n.attrs.Mode = e.UID, e.GID, e.Mode
		if len(e.Xattrs) > 0 {
			n.attrs.Xattrs = e.Xattrs
		}
	}
	n.layer = t.layer
	parent.children[base] = &n
	return nil
}

// hide removes what lower layers put at a name. A whiteout never touches its
// own layer, wherever it comes in the archive.
func (t *tree) hide(parent *node, name string) {
	t.steps++
	if n := parent.children[name]; n != nil && n.layer == t.layer {
		t.hideAll(n)
	} else {
		delete(parent.children, name)
	}
}

func (t *tree) hideAll(dir *node) {
	for name := range dir.children {
		t.hide(dir, name)
	}
}

// resolve follows a path as a process would whose root is the tree's. With
// create, the path must lead to a folder: missing ones are made, and all on the
// way come to belong to the current layer.
func (t *tree) resolve(name string, create bool) (*node, error) {
	trail, rest := []*node{t.root}, name
	for hops := 0; rest != ""; t.steps++ {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		here := trail[len(trail)-1]
		switch part {
		case "", ".":
			continue
		case "..":
			trail = trail[:max(len(trail)-1, 1)]
			continue
		}
		next := here.children[part]
		if next == nil {
			if !create {
				return nil, errMissing
			}
			next = newDir()
			here.children[strings.Clone(part)] = next
			t.nodes++
		}
		if create {
			next.layer = t.layer
		}
		switch {
		case next.kind == kindSymlink:
			hops++
			if hops > maxLinkHops {
				return nil, errLoop
			}
			if path.IsAbs(next.target) {
				trail = trail[:1]
			}
			rest = next.target + "/" + rest
		case next.kind != kindDir && (create || rest != ""):
			return nil, errNotFolder
		default:
			trail = append(trail, next)
		}
	}
	return trail[len(trail)-1], nil
}

// find returns the node of that kind that a path leads to, or nil.
func (t *tree) find(name string, k kind) *node {
	if n, _ := t.resolve(name, false); n != nil && n.kind == k {
		return n
	}
	return nil
}
