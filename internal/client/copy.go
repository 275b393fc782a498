package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
)

// CopyIn copies a local file or folder to target, or into it if it is a folder
// or ends in a slash. skipped is told of each link and special file.
func (s *Sandbox) CopyIn(ctx context.Context, source, target string, skipped func(string)) error {
	info, err := os.Stat(source)
	if err != nil {
		return fmt.Errorf("%w; name a file or folder that exists", err)
	}
	_, isFolder, err := s.folder(ctx, target)
	if err != nil && !Is(err, api.FileNotFound) {
		return err
	}
	if name := filepath.Base(source); (isFolder || strings.HasSuffix(target, "/")) && name != ".." {
		target = path.Join(target, name)
	}
	return s.copyIn(ctx, source, target, info, skipped)
}

func (s *Sandbox) copyIn(ctx context.Context, source, target string, info fs.FileInfo, skipped func(string)) error {
	if !info.IsDir() {
		f, err := os.Open(source)
		if err != nil {
			return err
		}
		defer f.Close()
		if !info.Mode().IsRegular() {
			return s.Upload(ctx, target, f, info.Mode().Perm())
		}
		return s.client.retry(ctx, func() error {
			return s.Upload(ctx, target, io.NewSectionReader(f, 0, math.MaxInt64), info.Mode().Perm())
		})
	}
	entries, err := os.ReadDir(source)
	if err != nil {
		return err
	}
	empty := true
	for _, entry := range entries {
		inner := filepath.Join(source, entry.Name())
		if !entry.IsDir() && !entry.Type().IsRegular() {
			skipped(inner)
			continue
		}
		empty = false
		info, err := entry.Info()
		if err == nil {
			err = s.copyIn(ctx, inner, path.Join(target, entry.Name()), info, skipped)
		}
		if err != nil {
			return err
		}
	}
	if !empty {
		return nil
	}
	// Only an upload makes folders.
	marker := path.Join(target, temporaryName())
	if err := s.client.retry(ctx, func() error { return s.Upload(ctx, marker, strings.NewReader(""), 0) }); err != nil {
		return err
	}
	return s.client.tell(ctx, "DELETE", s.at("files", marker), nil)
}

// folder lists path if it is a folder. A file is not an error.
func (s *Sandbox) folder(ctx context.Context, path string) (entries []api.Entry, ok bool, err error) {
	entries, err = s.Entries(ctx, path)
	if Is(err, api.InvalidRequest, api.Conflict) { // if that has another cause, the transfer tells it
		return nil, false, nil
	}
	return entries, err == nil, err
}

// CopyOut is CopyIn the other way. The sandbox chooses the names, so it makes no
// link, and nothing is written outside target even through a link that is there.
func (s *Sandbox) CopyOut(ctx context.Context, source, target string, skipped func(string)) error {
	entries, isFolder, err := s.folder(ctx, source)
	if err != nil {
		return err
	}
	if info, err := os.Stat(target); err == nil && info.IsDir() || os.IsPathSeparator(target[len(target)-1]) {
		if name := path.Base(source); filepath.IsLocal(name) {
			target = filepath.Join(target, name)
		}
	}
	parent := filepath.Dir(target)
	if isFolder {
		parent = target
	}
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(parent)
	if err != nil {
		return err
	}
	defer root.Close()
	if isFolder {
		return s.copyFolderOut(ctx, source, entries, root, skipped)
	}
	// The mode is a nicety, so a parent that cannot be listed is no failure.
	siblings, _ := s.Entries(ctx, path.Dir(source))
	file := api.Entry{Name: filepath.Base(target)}
	for _, sibling := range siblings {
		if sibling.Name == path.Base(source) && sibling.Type == "file" {
			file.Mode = sibling.Mode
		}
	}
	return s.copyFileOut(ctx, source, file, root)
}

func (s *Sandbox) copyFolderOut(ctx context.Context, source string, entries []api.Entry, root *os.Root, skipped func(string)) (err error) {
	for _, entry := range entries {
		inner := path.Join(source, entry.Name)
		switch {
		case !filepath.IsLocal(entry.Name) || filepath.Base(entry.Name) != entry.Name || entry.Name == ".":
			return fault.Invalidf("%q in %q cannot be a file's name here; rename it in the sandbox", entry.Name, source)
		case entry.Type == "file":
			err = s.copyFileOut(ctx, inner, entry, root)
		case entry.Type == "directory":
			err = s.copySubfolderOut(ctx, inner, entry.Name, root, skipped)
		default:
			skipped(inner)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Sandbox) copySubfolderOut(ctx context.Context, source, name string, parent *os.Root, skipped func(string)) error {
	entries, err := s.Entries(ctx, source)
	if err != nil {
		return err
	}
	if err := parent.MkdirAll(name, 0o777); err != nil {
		return err
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	return s.copyFolderOut(ctx, source, entries, root, skipped)
}

// copyFileOut gives the file its name only once it is whole.
func (s *Sandbox) copyFileOut(ctx context.Context, source string, file api.Entry, root *os.Root) error {
	mode, err := strconv.ParseUint(file.Mode, 8, 32)
	if err != nil {
		mode = 0o666
	}
	old, err := root.Lstat(file.Name)
	if err == nil && !old.Mode().IsRegular() {
		return fault.Invalidf("%q is in the way, and is not a regular file; remove it, or copy to - and redirect that", filepath.Join(root.Name(), file.Name))
	}
	if err == nil { // a private file stays private
		mode = uint64(old.Mode())
	}
	part := temporaryName()
	f, err := root.OpenFile(part, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(mode).Perm())
	if err != nil {
		return fmt.Errorf("cannot write in %q: %w; choose another target", root.Name(), errors.Unwrap(err))
	}
	if err = cmp.Or(s.Download(ctx, source, f), f.Close()); err == nil {
		err = root.Rename(part, file.Name)
	}
	if err != nil {
		_ = root.Remove(part)
	}
	return err
}

func temporaryName() string { return ".sable-" + rand.Text() }
