package image

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/subids"
)

// beginRoot makes the new folder dir, with a lock and the names of the layers' folders.
func beginRoot(dir string, layers []string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	for name, content := range map[string]string{"lock": "", "layers": strings.Join(layers, "\n")} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// ensureView gives a root its folder fs, unless it has that.
func (s *Store) ensureView(ctx context.Context, rec record, tree func() (*tree, error)) error {
	return s.ensure(ctx, "roots", rec.rootID()+"/fs", func(dir string) error {
		t, err := tree()
		if err != nil {
			return err
		}
		return t.view(rec.User).root.write(ctx, dir, "", map[string]string{})
	})
}

// EnsureRoot must come before any use of Root. A built image gets its files there only now, since that takes as long as a
// few steps, and neither a writable root nor an image that is soon built again needs them.
func (r *Ref) EnsureRoot(ctx context.Context) error {
	if _, err := os.Lstat(r.Root); !errors.Is(err, fs.ErrNotExist) || r.Format == 1 {
		return err
	}
	s := r.store
	return s.withoutCollector(ctx, func() error {
		return s.ensureView(ctx, r.rec, func() (*tree, error) { return s.treeOf(ctx, r.rec) })
	})
}

// write creates the node at root+name. It follows no link: each parent is a
// folder that it has just made, and each call fails on a name that exists.
// copies has the place of each content that has been copied.
func (n *node) write(ctx context.Context, root, name string, copies map[string]string) error {
	if err := checkLength(name); err != nil {
		return err
	}
	path := root + name
	switch {
	case n.kind == kindSymlink:
		return os.Symlink(n.target, path)
	case n.kind == kindDir:
		if err := os.Mkdir(path, 0o700); err != nil {
			return err
		}
		for base, child := range n.children {
			if err := child.write(ctx, root, name+"/"+base, copies); err != nil {
				return err
			}
		}
	case n.target != "" && n.shown == n.stored:
		return os.Link(n.target, path)
	case n.target != "" && copies[n.target] != "":
		return os.Link(copies[n.target], path)
	default: // a link would share the mode of the layer's file
		if err := copyContent(n.target, path); err != nil {
			return err
		}
		copies[n.target] = path
	}
	// Font caches are checked against the times of folders.
	return errors.Join(os.Chmod(path, n.shown), os.Chtimes(path, time.Time{}, time.Unix(n.time, 0)), ctx.Err())
}

// copyContent makes an empty file if from is "".
func copyContent(from, to string) error {
	f, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if from != "" {
		err = copyFile(f, from)
	}
	return errors.Join(err, f.Close())
}

func copyFile(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// removeAll also removes the folders of a root that not even their owner can list, and those of this user's subordinate ids.
func removeAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			err = os.Chmod(path, 0o700)
		}
		return err
	})
	failed := os.RemoveAll(dir)
	if errors.Is(failed, fs.ErrPermission) {
		err, failed = failed, subids.RemoveAll(dir)
	}
	if failed == nil {
		return nil
	}
	return errors.Join(err, failed)
}
