package agent

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

// fill unpacks the host's archive in the scratch space. What is there already stays, such as the way to a mount.
// It goes by paths, so no code may have run.
func (g *guest) fill(conn *protocol.Conn) error {
	if g.used.Load() {
		return protocol.ErrProtocol
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		_, err := conn.WriteTo(w)
		w.CloseWithError(err)
	}()
	var folders []*tar.Header
	for archive := tar.NewReader(bufio.NewReaderSize(r, protocol.Chunk)); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		switch err := fillEntry(h, archive); {
		case errors.Is(err, fs.ErrExist) && (h.Typeflag != tar.TypeDir || isRealFolder(h.Name)):
		case errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT):
			return errdefs.Invalidf("it is more than the disk limit; give a larger {Limits.Disk}, or {WritableRoot}, which needs no copy")
		case err != nil:
			return errdefs.Invalidf("%w; mount nothing beside it, or give {WritableRoot}, which needs no copy", err)
		case h.Typeflag == tar.TypeDir:
			folders = append(folders, h)
		}
	}
	for _, h := range slices.Backward(folders) { // a folder's mode may shut its owner out
		if err := setModeAndTime(h); err != nil {
			return err
		}
	}
	_, err := io.Copy(io.Discard, r)
	return err
}

func isRealFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func fillEntry(h *tar.Header, content io.Reader) error {
	switch h.Typeflag {
	case tar.TypeDir:
		return os.Mkdir(h.Name, 0o700)
	case tar.TypeSymlink:
		return os.Symlink(h.Linkname, h.Name)
	case tar.TypeLink:
		return os.Link(h.Linkname, h.Name)
	}
	f, err := os.OpenFile(h.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close(), setModeAndTime(h))
}

func setModeAndTime(h *tar.Header) error {
	return errors.Join(os.Chtimes(h.Name, h.ModTime, h.ModTime), os.Chmod(h.Name, h.FileInfo().Mode()&(fs.ModePerm|fs.ModeSticky)))
}
