package review

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sable/sable/internal/host/safefs"
)

// copyIn copies n into the folder to.
func (s *scanner) copyIn(ctx context.Context, to *os.Root, n *node) (err error) {
	name, rel := string(n.Name), n.place.Path
	switch {
	case n.isDir():
		return s.copyFolder(ctx, to, n)
	case n.skipped:
	case n.isLink():
		if err = to.Symlink(filepath.FromSlash(string(n.Link)), name); err == nil {
			err = giveTo(to, name, n.uid, n.gid)
		}
	default:
		err = s.copyFile(to, n)
	}
	if err != nil {
		return fmt.Errorf("copying %q: %w", rel, safefs.Bare(err))
	}
	return ctx.Err()
}

func (s *scanner) copyFolder(ctx context.Context, to *os.Root, n *node) error {
	name := string(n.Name)
	if err := to.Mkdir(name, 0o700); err != nil {
		return err
	}
	sub, err := to.OpenRoot(name)
	if err != nil {
		return err
	}
	defer sub.Close()
	for i := 0; err == nil && i < len(n.Children); i++ {
		err = s.copyIn(ctx, sub, n.Children[i])
	}
	return errors.Join(err, giveTo(to, name, n.uid, n.gid), to.Chmod(name, n.Mode))
}

// open returns what the code is to see of a file.
func (s *scanner) open(n *node) (io.ReadCloser, error) {
	if n.seen != nil {
		return io.NopCloser(bytes.NewReader(n.seen.Content)), nil
	}
	at, err := s.host.find(Name(n.place.Path))
	if err != nil {
		return nil, err
	}
	return at.open()
}

func (s *scanner) copyFile(to *os.Root, n *node) error {
	source, err := s.open(n)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, safefs.ErrMoved) || errors.Is(err, fs.ErrNotExist) {
		n.Fixed = true
		return nil
	} else if err != nil {
		return err
	}
	defer source.Close()
	name := string(n.Name)
	file, err := to.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source) // shares the blocks where the file system can
	if err := errors.Join(err, file.Chmod(n.Mode), file.Close(), giveTo(to, name, n.uid, n.gid)); err != nil {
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
