package image

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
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
}

type node struct {
	kind     kind
	children map[string]*node // of a folder
	target   string           // a symbolic link's text, or the path of a file's content
	time     int64
	layer    int // the last layer that made this node or something beneath it
}

func newTree(l limits) *tree { return &tree{root: newDir(), budget: &budget{limits: l}} }

func newDir() *node { return &node{kind: kindDir, children: map[string]*node{}} }

// applyStored lays the layer that unpack left in dir over the tree.
func (t *tree) applyStored(ctx context.Context, dir string) error {
	index, err := os.Open(filepath.Join(dir, "index"))
	if err != nil {
		return err
	}
	defer index.Close()
	t.layer++
	for line, decoder := 0, json.NewDecoder(index); ctx.Err() == nil; line++ {
		var e entry
		if err := decoder.Decode(&e); err == io.EOF {
			return nil
		} else if err != nil {
			return errdefs.Unavailablef("the layer %s is damaged (%w); delete that folder and try again", dir, err)
		}
		if err := t.budget.admit(e); err != nil {
			return err
		}
		if err := t.apply(e, contentPath(dir, line)); err != nil {
			return badEntry(string(e.Path), err.Error())
		}
	}
	return ctx.Err()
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
		return nil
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
	n := node{kind: e.Kind, time: e.Time}
	switch e.Kind {
	case kindDir:
		n.children = map[string]*node{}
		if old := parent.children[base]; old != nil && old.kind == kindDir {
			n.children = old.children
		}
	case kindFile:
		n.target = content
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
		n = *source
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
