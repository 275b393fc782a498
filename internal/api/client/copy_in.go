package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/substitute"
)

// CopyIn copies a local file or folder to target, or into it if it is a folder
// or ends in a slash. Source itself may be a link; one inside it is copied as a link.
func (s *Sandbox) CopyIn(ctx context.Context, source, target string, options CopyOptions) error {
	info, err := os.Stat(source)
	if err != nil {
		return fmt.Errorf("%w; name a file or folder that exists", err)
	}
	isFolder, err := s.isFolder(ctx, target)
	if err != nil && !Is(err, api.FileNotFound) {
		return err
	}
	perm := exactPerm(info)
	if name := filepath.Base(source); isFolder && (name == "." || name == "..") {
		perm = 0 // the target only receives what the folder holds
	} else if (isFolder || strings.HasSuffix(target, "/")) && name != ".." {
		target = path.Join(target, name)
	}
	if !info.IsDir() {
		f, err := os.Open(source)
		if err != nil {
			return err
		}
		defer f.Close()
		return s.uploadFile(ctx, f, info, target)
	}
	dir, err := os.OpenRoot(source)
	if err != nil {
		return err
	}
	defer dir.Close()
	c, err := s.newFolderCopy(ctx, filepath.ToSlash(source), source, target, options)
	if err != nil {
		return err
	}
	defer c.hidden.Close()
	return c.outcome(c.folderIn(ctx, dir, "", target, perm))
}

// folderIn copies dir, which is rel in the source. A perm of 0 leaves the target's permissions alone.
func (c *folderCopy) folderIn(ctx context.Context, dir *os.Root, rel, target string, perm fs.FileMode) error {
	entries, err := fs.ReadDir(dir.FS(), ".")
	if err != nil {
		return err
	}
	// A folder that its owner cannot write in gets its permissions last.
	open := perm
	if perm != 0 {
		open |= 0o700
	}
	err = c.putFolder(ctx, target, open)
	if Is(err, api.PermissionDenied) && perm != 0 { // a folder that is there may be another's, as /tmp is
		open, perm = 0, 0
		err = c.putFolder(ctx, target, 0)
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		child := path.Join(rel, entry.Name())
		if err := c.noteEntry(ctx, child, c.entryIn(ctx, dir, child, path.Join(target, entry.Name()))); err != nil {
			return err
		}
	}
	if open == perm {
		return nil
	}
	return c.putFolder(ctx, target, perm)
}

// exactPerm is never 0, which would leave the permissions to the server.
func exactPerm(info fs.FileInfo) fs.FileMode { return info.Mode().Perm() | protocol.ExactPerm }

func (c *folderCopy) entryIn(ctx context.Context, dir *os.Root, rel, target string) error {
	name := path.Base(rel)
	info, err := dir.Lstat(name)
	if err != nil {
		return err
	}
	kind := info.Mode().Type()
	switch instead, hidden := c.hidden.Has(rel, kind); {
	case hidden && instead == nil:
		c.leaveOut(rel, isHidden)
		return nil
	case instead != nil && !instead.Mode.IsDir():
		return c.substituteIn(ctx, rel, instead, target)
	case kind&^(fs.ModeDir|fs.ModeSymlink) != 0:
		c.leaveOut(rel, isSpecial)
		return nil
	case hidden && kind != fs.ModeDir: // git has a folder there
		c.leaveOut(rel, isHidden)
		return nil
	case kind == fs.ModeSymlink:
		link, err := dir.Readlink(name)
		if err != nil {
			return err
		}
		return c.putLink(ctx, target, filepath.ToSlash(link))
	case kind == fs.ModeDir:
		sub, err := safefs.Enter(dir, name, info)
		if err != nil {
			return err
		}
		defer sub.Close()
		return c.folderIn(ctx, sub, rel, target, exactPerm(info))
	}
	f, info, err := safefs.Open(dir, name, info)
	if err != nil {
		return err
	}
	defer f.Close()
	err = c.uploadFile(ctx, f, info, target)
	// An earlier copy of a read-only file, as each of git's objects is, cannot be written but can be replaced.
	if Is(err, api.PermissionDenied) && info.Mode()&0o200 == 0 && c.Client.tell(ctx, http.MethodDelete, c.at("files", target), nil) == nil {
		return c.uploadFile(ctx, f, info, target)
	}
	return err
}

// substituteIn copies what the code would see of a hidden entry, or of one that may have tokens.
func (c *folderCopy) substituteIn(ctx context.Context, rel string, entry *substitute.Entry, target string) error {
	if entry.Secret {
		c.options.Say(fmt.Sprintf("copied %s as git has it or without its tokens, as in a mounted folder; to copy it whole, name it as the source", path.Join(c.source, rel)))
	}
	if !entry.Mode.IsRegular() {
		return c.putLink(ctx, target, string(entry.Content))
	}
	return c.Client.retry(ctx, func() error {
		return c.Upload(ctx, target, bytes.NewReader(entry.Content), entry.Mode.Perm()|protocol.ExactPerm)
	})
}

func (s *Sandbox) uploadFile(ctx context.Context, f *os.File, info fs.FileInfo, target string) error {
	if !info.Mode().IsRegular() { // a pipe cannot be read again
		return s.Upload(ctx, target, f, exactPerm(info))
	}
	return s.Client.retry(ctx, func() error {
		content := &errorKeepingReader{r: io.NewSectionReader(f, 0, math.MaxInt64)}
		err := s.Upload(ctx, target, content, exactPerm(info))
		if failure := content.failure.Load(); failure != nil {
			return failure
		}
		return err
	})
}

// errorKeepingReader keeps the failure of a request's body, which would pass for one of the connection.
type errorKeepingReader struct {
	r       io.Reader
	failure atomic.Pointer[fs.PathError] // the transport may read on after the answer has come
}

func (b *errorKeepingReader) Read(p []byte) (int, error) {
	n, err := b.r.Read(p)
	if failure, own := errors.AsType[*fs.PathError](err); own && !errors.Is(err, fs.ErrClosed) {
		b.failure.Store(failure)
	}
	return n, err
}
