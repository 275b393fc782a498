package service

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/protocol"
)

func (sb *Sandbox) writeFiles(ctx context.Context, files []config.File) error {
	for _, f := range files {
		if err := sb.Put(ctx, f.Path, sable.NewEntry{Content: bytes.NewReader(f.Content)}); err != nil {
			return err
		}
	}
	return nil
}

// fileError gives a guest's refusal its class.
func fileError(err error) error {
	if !errors.As(err, new(*protocol.Failure)) {
		return err
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errdefs.Classf(ErrNoFile, "%w", err)
	case errors.Is(err, fs.ErrPermission):
		return errdefs.Classf(ErrFileDenied, "%w; check its permissions, and use /workspace, /tmp or the home folder, or with {WritableRoot} name another {User}", err)
	case errors.Is(err, sable.ErrReadOnly):
		return errdefs.Classf(ErrFileDenied, "%w; use /workspace, /tmp or the home folder, or for the system's files a template with {WritableRoot}", err)
	case errors.Is(err, fs.ErrExist):
		return errdefs.Classf(ErrConflict, "%w", err)
	case errors.Is(err, sable.ErrNoSpace):
		return errdefs.Classf(ErrSandboxDisk, "%w; remove files, or use a sandbox with a larger disk limit", err)
	}
	return err
}

// Put makes or replaces a file, a folder or a link.
func (sb *Sandbox) Put(ctx context.Context, path string, entry sable.NewEntry) error {
	return fileError(sb.sandbox.Put(ctx, path, entry))
}

// Download streams a file out.
func (sb *Sandbox) Download(ctx context.Context, path string, w io.Writer) error {
	return fileError(sb.sandbox.Download(ctx, path, w))
}

// Remove removes a file, or a folder with all that it holds.
func (sb *Sandbox) Remove(ctx context.Context, path string) error {
	return fileError(sb.sandbox.Remove(ctx, path))
}

// ReadDir lists a folder.
func (sb *Sandbox) ReadDir(ctx context.Context, path string) ([]sable.DirEntry, error) {
	list, err := sb.sandbox.ReadDir(ctx, path)
	return list, fileError(err)
}

// Stat describes a file, a folder or a link.
func (sb *Sandbox) Stat(ctx context.Context, path string) (sable.FileInfo, error) {
	e, err := sb.sandbox.Stat(ctx, path)
	return e, fileError(err)
}

// Walk lists a folder to a depth.
func (sb *Sandbox) Walk(ctx context.Context, path string, depth int) ([]sable.FileInfo, error) {
	list, err := sb.sandbox.Walk(ctx, path, depth)
	return list, fileError(err)
}

// Mkdir makes a folder and its parents. One that is there is an ErrConflict.
func (sb *Sandbox) Mkdir(ctx context.Context, path string) error {
	return fileError(sb.sandbox.Mkdir(ctx, path))
}

// Move renames, and makes the missing parents.
func (sb *Sandbox) Move(ctx context.Context, from, to string) error {
	return fileError(sb.sandbox.Move(ctx, from, to))
}
