package image

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// writeRoot makes the new folder dir with the tree in fs, and a lock beside it.
func (t *tree) writeRoot(ctx context.Context, dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "lock"), nil, 0o600); err != nil {
		return err
	}
	t.addMountPoints()
	return t.root.write(ctx, filepath.Join(dir, "fs"), "")
}

// addMountPoints gives back ends places to mount on that no link leads to or from.
func (t *tree) addMountPoints() {
	files := map[string]*node{}
	for _, name := range []string{"hosts", "resolv.conf", "hostname", "passwd", "group"} {
		files[name] = cmp.Or(t.find("etc/"+name, kindFile), &node{kind: kindFile})
	}
	for _, name := range []string{"workspace", "tmp", "proc", "dev", "sys", "sable"} {
		t.root.children[name] = newDir()
	}
	// Copies, because either may be a link to the other or to the root.
	realDir := func(name string) *node {
		dir := newDir()
		if old := t.find(name, kindDir); old != nil {
			maps.Copy(dir.children, old.children)
		}
		return dir
	}
	etc, home := realDir("etc"), realDir("home")
	maps.Copy(etc.children, files)
	home.children["user"] = newDir()
	t.root.children["etc"], t.root.children["home"] = etc, home
}

// write creates the node at root+name. It follows no link: each parent is a
// folder that it has just made, and each call fails on a name that exists.
func (n *node) write(ctx context.Context, root, name string) error {
	if len(name) > maxPath || len(filepath.Base(name)) > maxName {
		return badEntry(name, "has too long a path")
	}
	path := root + name
	switch n.kind {
	case kindFile:
		if n.target == "" {
			f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err != nil {
				return err
			}
			return errors.Join(f.Chmod(0o644), f.Close())
		}
		return os.Link(n.target, path)
	case kindSymlink:
		return os.Symlink(n.target, path)
	case kindDir:
		if err := os.Mkdir(path, 0o700); err != nil {
			return err
		}
		for base, child := range n.children {
			if strings.HasPrefix(base, whiteoutPrefix) {
				continue
			}
			if err := child.write(ctx, root, name+"/"+base); err != nil {
				return err
			}
		}
		// Font caches are checked against the times of folders.
		return errors.Join(os.Chmod(path, 0o755), os.Chtimes(path, time.Time{}, time.Unix(n.time, 0)), ctx.Err())
	}
	return nil
}
