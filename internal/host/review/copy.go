package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/sable/sable/internal/host/safefs"
)

// An overlay cannot rename a folder that comes from its lower one, so as many as are quick
// to copy are put in its upper one beforehand.
var earlyEntries, earlyBytes = 2000, int64(32 << 20)

// chooseEarly chooses those among the children of root, the smallest first.
func chooseEarly(root *node) (chosen []*node) {
	type sized struct {
		*node
		entries int
		bytes   int64
	}
	var folders []sized
	for _, n := range root.Children {
		if entries, bytes := n.totals(); n.isDir() && !n.Fixed {
			folders = append(folders, sized{n, entries, bytes})
		}
	}
	slices.SortStableFunc(folders, func(a, b sized) int { return cmp.Compare(a.entries, b.entries) })
	entries, bytes := 0, int64(0)
	for _, f := range folders {
		if entries+f.entries <= earlyEntries && bytes+f.bytes <= earlyBytes {
			chosen, entries, bytes = append(chosen, f.node), entries+f.entries, bytes+f.bytes
		}
	}
	return chosen
}

// copyIn copies n, which is at rel on the host, into the folder to. What is hidden is never read.
func (s *scanner) copyIn(ctx context.Context, to *os.Root, n *node, rel string, opaque bool) (err error) {
	name := string(n.Name)
	switch {
	case n.isDir():
		return s.copyFolder(ctx, to, n, rel, opaque)
	case n.isLink() && !n.Blank:
		if err = to.Symlink(filepath.FromSlash(string(n.Link)), name); err == nil {
			err = giveTo(to, name, n.uid, n.gid)
		}
	default:
		err = s.copyFile(to, n, rel)
	}
	if err != nil {
		return fmt.Errorf("copying %q: %w", rel, safefs.Bare(err))
	}
	return ctx.Err()
}

func (s *scanner) copyFolder(ctx context.Context, to *os.Root, n *node, rel string, opaque bool) error {
	name := string(n.Name)
	if n.Fixed && !n.Blank {
		n = &node{Entry: n.Entry, uid: n.uid, gid: n.gid} // the baseline has no use for what it holds
		if err := s.scan(ctx, n, rel); err != nil {
			return err
		}
	}
	if err := to.Mkdir(name, 0o700); err != nil {
		return err
	}
	sub, err := to.OpenRoot(name)
	if err != nil {
		return err
	}
	defer sub.Close()
	if opaque {
		err = markOpaque(sub)
	}
	for i := 0; err == nil && i < len(n.Children); i++ {
		err = s.copyIn(ctx, sub, n.Children[i], path.Join(rel, string(n.Children[i].Name)), false)
	}
	mode := n.Mode
	if n.Blank {
		mode |= 0o700
	}
	return errors.Join(err, giveTo(to, name, n.uid, n.gid), to.Chmod(name, mode))
}

func (s *scanner) copyFile(to *os.Root, n *node, rel string) error {
	var source *os.File
	if !n.Blank {
		at, err := s.host.find(Name(rel))
		if err == nil {
			source, err = at.open()
		}
		switch {
		case errors.Is(err, fs.ErrPermission) || errors.Is(err, safefs.ErrMoved) || errors.Is(err, fs.ErrNotExist):
			n.Fixed, n.Blank = true, true
		case err != nil:
			return err
		}
		defer source.Close()
	}
	name, mode := string(n.Name), n.Mode&^fs.ModeType
	file, err := to.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if n.Blank {
		mode |= 0o400
	} else {
		_, err = io.Copy(file, source) // shares the blocks where the file system can
	}
	if err := errors.Join(err, file.Chmod(mode), file.Close(), giveTo(to, name, n.uid, n.gid)); err != nil || n.Fixed {
		return err
	}
	if err := to.Chtimes(name, time.Time{}, time.Unix(0, n.Stamp.MTime)); err != nil {
		return err
	}
	info, err := to.Lstat(name)
	if err == nil {
		n.Copied = factsOf(info).stamp
	}
	return err
}
