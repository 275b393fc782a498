package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/safefs"
)

// CopyOut is CopyIn the other way. The sandbox chooses the names and the links, so no
// link is followed here but in target as the user gave it, and nothing is written outside that.
func (s *Sandbox) CopyOut(ctx context.Context, source, target string, options CopyOptions) error {
	isFolder, err := s.isFolder(ctx, source)
	if err != nil {
		return err
	}
	top := s.describe(ctx, source)
	isFolder = isFolder || top.Type == "directory" // of which the copy will say why it cannot be listed

	info, err := os.Stat(target)
	into := err == nil && info.IsDir() || os.IsPathSeparator(target[len(target)-1])
	parent, name := filepath.Split(target)
	if into {
		parent, name = target, path.Base(source)
	}
	if !filepath.IsLocal(name) {
		name = "."
	}
	parent = cmp.Or(parent, ".")
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return err
	}
	dir, err := os.OpenRoot(parent)
	if err != nil {
		return err
	}
	defer dir.Close()
	if !isFolder {
		return s.downloadFile(ctx, source, dir, name, permOf(top))
	}
	c, err := s.newFolderCopy(ctx, source, filepath.Join(parent, name), source, options)
	if err != nil {
		return err
	}
	defer c.hidden.Close()
	return c.outcome(c.folderOut(ctx, "", dir, name, permOf(top)))
}

// describe returns a path's entry. It is empty for a link, or if the sandbox cannot say.
func (s *Sandbox) describe(ctx context.Context, source string) api.Entry {
	entry, err := Ask[api.Entry](ctx, s.Client, http.MethodGet, s.at("stat", path.Clean(source)), nil)
	if err != nil || entry.Type == "link" {
		return api.Entry{}
	}
	return *entry
}

// permOf returns nil if the entry's permissions are not known.
func permOf(entry api.Entry) *fs.FileMode {
	mode, err := strconv.ParseUint(entry.Mode, 8, 32)
	if err != nil {
		return nil
	}
	return new(fs.FileMode(mode).Perm())
}

// folderOut copies the source's folder rel to name in parent. A folder that is there keeps its permissions.
func (c *folderCopy) folderOut(ctx context.Context, rel string, parent *os.Root, name string, perm *fs.FileMode) error {
	entries, err := c.Entries(ctx, path.Join(c.source, rel))
	if err != nil {
		return err
	}
	first := fs.FileMode(0o777)
	if perm != nil {
		first = 0o700
	}
	if err := parent.Mkdir(name, first); errors.Is(err, fs.ErrExist) {
		perm = nil
	} else if err != nil {
		return err
	}
	seen, err := parent.Lstat(name)
	if err != nil {
		return err
	}
	if !seen.IsDir() {
		return inTheWay(parent, name, "a folder")
	}
	dir, err := safefs.Enter(parent, name, seen)
	if err != nil {
		return err
	}
	defer dir.Close()
	copied := map[string]string{} // by their lower case
	for _, entry := range entries {
		name := entry.ExactName()
		err := checkName(dir, name, copied[strings.ToLower(name)])
		if err == nil {
			copied[strings.ToLower(name)] = name
			err = c.entryOut(ctx, path.Join(rel, name), entry, dir)
		}
		if err := c.noteEntry(ctx, path.Join(rel, name), err); err != nil {
			return err
		}
	}
	if perm == nil {
		return nil
	}
	return dir.Chmod(".", *perm)
}

// checkName refuses a name that would lead elsewhere: out of dir, or to twin, which differs from it only in case.
func checkName(dir *os.Root, name, twin string) error {
	if !filepath.IsLocal(name) || filepath.Base(name) != name || name == "." {
		return errdefs.Invalidf("%q cannot be a file's name here; rename it in the sandbox", name)
	}
	if twin == "" {
		return nil
	}
	ours, err := dir.Lstat(name)
	theirs, twinErr := dir.Lstat(twin)
	if err == nil && twinErr == nil && os.SameFile(ours, theirs) {
		return errdefs.Invalidf("here %q is the same file as %q; rename one in the sandbox", name, twin)
	}
	return nil
}

func (c *folderCopy) entryOut(ctx context.Context, rel string, entry api.Entry, dir *os.Root) error {
	name := entry.ExactName()
	kind := map[string]fs.FileMode{"directory": fs.ModeDir, "link": fs.ModeSymlink}[entry.Type]
	if _, hidden := c.hidden.Has(rel, kind); hidden { // so a file without its tokens never replaces the one that has them
		c.leaveOut(rel, isHidden)
		return nil
	}
	switch entry.Type {
	case "other":
		c.leaveOut(rel, isSpecial)
		return nil
	case "directory":
		return c.folderOut(ctx, rel, dir, name, permOf(entry))
	case "link":
		return replace(dir, name, func(part string) error { return dir.Symlink(filepath.FromSlash(entry.ExactLink()), part) })
	}
	return c.downloadFile(ctx, path.Join(c.source, rel), dir, name, permOf(entry))
}

func (s *Sandbox) downloadFile(ctx context.Context, source string, dir *os.Root, name string, perm *fs.FileMode) error {
	if old, err := dir.Lstat(name); err == nil {
		if !old.Mode().IsRegular() {
			return inTheWay(dir, name, "a regular file")
		}
		perm = new(replacing(old.Mode().Perm(), perm))
	}
	return replace(dir, name, func(part string) error {
		first := fs.FileMode(0o666)
		if perm != nil {
			first = 0o600
		}
		f, err := dir.OpenFile(part, os.O_WRONLY|os.O_CREATE|os.O_EXCL, first)
		if err != nil {
			return errdefs.Invalidf("cannot write in %q: %v; choose another target", dir.Name(), safefs.Bare(err))
		}
		err = s.Download(ctx, source, f)
		if err == nil && perm != nil {
			_ = f.Chmod(*perm) // some file systems keep no permissions
		}
		closed := f.Close()
		return cmp.Or(err, closed)
	})
}

// replacing returns the permissions of a file that replaces one with old: its own, but a private file stays private.
func replacing(old fs.FileMode, own *fs.FileMode) fs.FileMode {
	if own == nil {
		return old
	}
	runByReaders := old & 0o044 >> 2
	return *own & (0o700 | old | runByReaders)
}

// replace has create make an entry under a temporary name, and gives it its own only once it is whole.
func replace(dir *os.Root, name string, create func(part string) error) error {
	part := ".sable-" + rand.Text()
	err := create(part)
	if err == nil {
		err = dir.Rename(part, name)
	}
	if err != nil {
		_ = dir.Remove(part)
	}
	return err
}

func inTheWay(dir *os.Root, name, wanted string) error {
	return fmt.Errorf("%q is in the way, and is not %s; remove it, or choose another target", filepath.Join(dir.Name(), name), wanted)
}
