package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/sable/sable/internal/backend/vm/ext4"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

// tree is a file or folder of the host's, and its place on a disk.
type tree struct {
	Path, Source string
	ID           mounts.Identity // unless zero, what was checked at Source
	Public       bool            // leave out what not everyone may read
	Hidden       []string        // relative paths that are to be empty
}

// scanner reads the trees of a recipe. Anyone may read
// all of the result, which has no device, socket or set-id bit. A sandbox may
// have written the trees, so no link is followed, even one that stays inside.
type scanner struct {
	ctx    context.Context
	recipe *recipe
	stamps *stamps
	bytes  int64
	files  map[[2]uint64]*ext4.Node
	roots  []*os.Root
}

func newScanner(ctx context.Context, r *recipe) *scanner {
	return &scanner{ctx: ctx, recipe: r, stamps: newStamps(r), files: map[[2]uint64]*ext4.Node{}}
}

func (s *scanner) close() {
	for _, root := range s.roots {
		root.Close()
	}
}

func (s *scanner) scan() (*ext4.Node, error) {
	if held := s.recipe.listed; s.recipe.faithful {
		layers, err := held.Layers()
		if err != nil {
			return nil, err
		}
		return s.layers(held.Store(), layers, 0)
	} else if held != nil {
		return s.image(held)
	}
	top := owned(fs.ModeDir | 0o755)
	for _, t := range s.recipe.trees {
		node, err := s.top(&t)
		switch {
		case err != nil:
			return nil, err
		case node == nil: // its mount still needs a source
			node = owned(0)
		case t.Path == "/":
			return node, nil
		}
		place(top, strings.Split(t.Path[1:], "/"), node)
	}
	return top, nil
}

// owned returns a node of the root that a writable root has. To any other sandbox it is nobody's.
func owned(mode fs.FileMode) *ext4.Node {
	return &ext4.Node{Mode: mode, UID: vmmsg.RootID, GID: vmmsg.RootID}
}

// place puts node beneath dir, unless a tree that holds it is there already.
func place(dir *ext4.Node, names []string, node *ext4.Node) {
	i := slices.IndexFunc(dir.Children, func(c ext4.Child) bool { return c.Name == names[0] })
	if i < 0 {
		child := ext4.Child{Name: names[0], Node: node}
		if len(names) > 1 {
			child.Node = owned(fs.ModeDir | 0o755)
		}
		i, dir.Children = len(dir.Children), append(dir.Children, child)
	}
	if len(names) > 1 {
		place(dir.Children[i].Node, names[1:], node)
	}
}

func (s *scanner) top(t *tree) (*ext4.Node, error) {
	info, err := os.Lstat(t.Source)
	if err != nil {
		return nil, err
	}
	base, name := t.Source, "."
	if !info.IsDir() {
		base, name = path.Split(t.Source)
	}
	root, err := os.OpenRoot(base)
	if errors.Is(err, fs.ErrPermission) && t.Public {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s.roots = append(s.roots, root)
	if info, err = root.Lstat(name); err != nil {
		return nil, err
	}
	if t.ID.Ino != 0 && !t.ID.Is(info) {
		return nil, errdefs.Invalidf("%s was replaced while the sandbox started; try again", t.Source)
	}
	return s.node(t, root, root, name, info)
}

// node describes the entry at rel in root, which lies in dir. It is nil for one that is left out.
func (s *scanner) node(t *tree, root, dir *os.Root, rel string, info fs.FileInfo) (n *ext4.Node, err error) {
	if s.recipe.watched {
		s.stamps.add(path.Join(root.Name(), rel), info)
	}
	mode, hidden := info.Mode(), slices.Contains(t.Hidden, rel)
	n = owned(0o644)
	n.ModTime = info.ModTime()
	switch {
	case mode.IsDir():
		n.Mode = fs.ModeDir | 0o755
		if !hidden && (!t.Public || mode&0o005 == 0o005) {
			n.Children, err = s.children(t, root, dir, rel, info)
		}
	case hidden:
	case mode&fs.ModeSymlink != 0:
		n.Mode = fs.ModeSymlink | 0o777
		n.Target, err = dir.Readlink(path.Base(rel))
	case !mode.IsRegular() || t.Public && mode&0o004 == 0:
		return nil, nil
	default:
		return s.file(n, root, rel, info), nil
	}
	return n, err
}

func (s *scanner) file(n *ext4.Node, root *os.Root, rel string, info fs.FileInfo) *ext4.Node {
	st := info.Sys().(*syscall.Stat_t)
	id := [2]uint64{st.Dev, st.Ino}
	if known := s.files[id]; known != nil {
		return known
	}
	n.Size = info.Size()
	if info.Mode()&0o111 != 0 {
		n.Mode = 0o755
	}
	n.Open = func() (*os.File, error) {
		f, _, err := safefs.Open(root, rel, info)
		return f, changed(root, rel, err)
	}
	s.files[id], s.bytes = n, s.bytes+n.Size
	return n
}

func (s *scanner) children(t *tree, root, parent *os.Root, rel string, seen fs.FileInfo) (children []ext4.Child, err error) {
	dir, err := safefs.Enter(parent, path.Base(rel), seen)
	if errors.Is(err, fs.ErrPermission) { // the code could not enter it either
		return nil, nil
	} else if err != nil {
		return nil, changed(root, rel, err)
	}
	defer dir.Close()
	entries, err := fs.ReadDir(dir.FS(), ".")
	if err := errors.Join(err, s.ctx.Err()); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		info, err := dir.Lstat(entry.Name())
		if err != nil {
			return nil, err
		}
		n, err := s.node(t, root, dir, path.Join(rel, entry.Name()), info)
		if err != nil {
			return nil, err
		} else if n != nil {
			children = append(children, ext4.Child{Name: entry.Name(), Node: n})
		}
	}
	return children, nil
}

// changed has an entry that was replaced start the disk again.
func changed(root *os.Root, rel string, err error) error {
	if errors.Is(err, safefs.ErrMoved) {
		return fmt.Errorf("%s %w", path.Join(root.Name(), rel), ext4.ErrChanged)
	}
	return err
}
