package service

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/wire"
)

func (b *Box) writeFiles(ctx context.Context, files []api.File) error {
	for _, f := range files {
		var content io.Reader = strings.NewReader(f.Content)
		if len(f.ContentBase64) > 0 {
			content = bytes.NewReader(f.ContentBase64)
		}
		if err := b.Upload(ctx, f.Path, content, 0); err != nil {
			return err
		}
	}
	return nil
}

// fileError gives a guest's refusal its own code.
func (b *Box) fileError(err error) error {
	var refusal *wire.Failure
	if !errors.As(err, &refusal) {
		return b.explain(err)
	}
	// These causes have no class of their own on the wire.
	endsWith := func(cause string) bool { return strings.HasSuffix(refusal.Message, cause) }
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return api.FileNotFound.Errorf("%s", err)
	case errors.Is(err, fs.ErrPermission), endsWith("read-only file system"):
		return api.PermissionDenied.Errorf("%s; use /workspace, /tmp or the home folder", err)
	case errors.Is(err, fs.ErrExist):
		return api.Conflict.Errorf("%s", err)
	case endsWith("no space left on device"), endsWith("raise --disk"):
		return api.DiskFull.Errorf("%s; remove files, or use a sandbox with a larger disk limit", strings.TrimSuffix(err.Error(), "; raise --disk"))
	}
	return err
}

// Upload streams a file in. The old one stays whole unless all of r arrives.
func (b *Box) Upload(ctx context.Context, path string, r io.Reader, perm fs.FileMode) error {
	return b.fileError(b.sandbox.Upload(ctx, path, r, perm))
}

// Download streams a file out.
func (b *Box) Download(ctx context.Context, path string, w io.Writer) error {
	return b.fileError(b.sandbox.Download(ctx, path, w))
}

// Remove removes a file, or a folder with all that it holds.
func (b *Box) Remove(ctx context.Context, path string) error {
	return b.fileError(b.sandbox.Remove(ctx, path))
}

// Entries lists a folder.
func (b *Box) Entries(ctx context.Context, path string) ([]api.Entry, error) {
	found, err := b.sandbox.ReadDir(ctx, path)
	if err != nil {
		return nil, b.fileError(err)
	}
	entries := make([]api.Entry, len(found))
	for i, e := range found {
		kind := "other"
		switch e.Mode.Type() {
		case 0:
			kind = "file"
		case fs.ModeDir:
			kind = "directory"
		case fs.ModeSymlink:
			kind = "link"
		}
		entries[i] = api.Entry{Name: e.Name, Type: kind, Size: e.Size, Mode: fmt.Sprintf("%04o", e.Mode.Perm()), ModifiedAt: e.ModTime.UTC(), Link: e.Link}
	}
	return entries, nil
}

// TrackHome has the home folder's changes recorded too. It must come before any call.
func (b *Box) TrackHome(ctx context.Context) error { return b.explain(b.inner().TrackHome(ctx)) }

// Write is Upload for a file with extended attributes.
func (b *Box) Write(ctx context.Context, path string, r io.Reader, attributes map[string]string) error {
	return b.fileError(b.inner().Write(ctx, path, r, attributes))
}

// Stat describes a file, a folder or a link.
func (b *Box) Stat(ctx context.Context, path string) (wire.Entry, error) {
	e, err := b.inner().Stat(ctx, path)
	return e, b.fileError(err)
}

// Walk lists a folder to a depth.
func (b *Box) Walk(ctx context.Context, path string, depth int) ([]wire.Entry, error) {
	list, err := b.inner().Walk(ctx, path, depth)
	return list, b.fileError(err)
}

// MakeDir makes a folder and its parents. One that is there is a Conflict.
func (b *Box) MakeDir(ctx context.Context, path string) error {
	return b.fileError(b.inner().MakeDir(ctx, path))
}

// Move renames, and makes the missing parents.
func (b *Box) Move(ctx context.Context, from, to string) error {
	return b.fileError(b.inner().Move(ctx, from, to))
}
