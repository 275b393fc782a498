package overlay

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Unpack fills the empty folder dir from an archive that the image store has made: folders, regular files and hard links,
// each parent first. It makes no symbolic link, so no path can lead out. An owner that the sandbox lacks is left as root.
func Unpack(r io.Reader, dir string) error {
	var folders []*tar.Header
	for archive := tar.NewReader(r); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		switch at := dir + "/" + h.Name; h.Typeflag {
		case tar.TypeDir:
			folders, err = append(folders, h), os.Mkdir(at, 0o700)
		case tar.TypeLink:
			err = os.Link(dir+"/"+h.Linkname, at)
		default:
			err = errors.Join(writeFile(at, archive), describe(at, h))
		}
		if err != nil {
			return fmt.Errorf("unpacking /%s: %w", h.Name, err)
		}
	}
	for _, h := range slices.Backward(folders) {
		if err := describe(dir+"/"+h.Name, h); err != nil {
			return fmt.Errorf("unpacking /%s: %w", h.Name, err)
		}
	}
	return nil
}

func writeFile(at string, content io.Reader) error {
	f, err := os.OpenFile(at, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

// describe sets the owner first, since that clears set-id bits and capabilities.
func describe(at string, h *tar.Header) error {
	return errors.Join(own(at, h), unix.Chmod(at, uint32(h.Mode)), os.Chtimes(at, h.ModTime, h.ModTime))
}

// Own gives the entries beneath dir the owners and extended attributes that an archive lists. The image store has
// made both, so no path leads through a link.
func Own(r io.Reader, dir string) error {
	for archive := tar.NewReader(r); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := own(dir+"/"+h.Name, h); err != nil {
			return fmt.Errorf("%s: %w", h.Name, err)
		}
	}
}

func own(at string, h *tar.Header) error {
	if err := unix.Lchown(at, h.Uid, h.Gid); err != nil && !errors.Is(err, unix.EINVAL) {
		return err
	}
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, paxAttribute); ok {
			_ = unix.Lsetxattr(at, name, []byte(value), 0) // an image may hold one that no kernel takes
		}
	}
	return nil
}
