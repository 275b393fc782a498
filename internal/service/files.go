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
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wire"
)

func checkFiles(files []api.File) error {
	if len(files) > maxFiles {
		return fault.Invalidf("the request has %d files, and %d is the most; send an archive and unpack it", len(files), maxFiles)
	}
	for _, f := range files {
		if f.Content != "" && len(f.ContentBase64) > 0 {
			return fault.Invalidf("%.100q has both content and content_base64; give one", f.Path)
		}
	}
	return nil
}

func (b *Box) write(ctx context.Context, files []api.File) error {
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
