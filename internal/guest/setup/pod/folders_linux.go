package pod

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// packFolders writes one archive after another, each of a folder as the image has it. What this user cannot read has no rights.
func packFolders(list string, to io.Writer) error {
	w := bufio.NewWriterSize(to, 64<<10)
	for folder := range strings.SplitSeq(list, ":") {
		archive := tar.NewWriter(w)
		top, err := filepath.EvalSymlinks(folder)
		if err == nil && top != "/" {
			err = filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
				if err != nil { // it was packed before it was listed
					return filepath.SkipDir
				}
				return packEntry(archive, path, d)
			})
			if err != nil {
				return err
			}
		}
		if err := archive.Close(); err != nil {
			return err
		}
	}
	return w.Flush()
}

func packEntry(archive *tar.Writer, path string, d fs.DirEntry) error {
	info, err := d.Info()
	if errors.Is(err, fs.ErrPermission) { // its folder can be listed, but not entered
		return nil
	} else if err != nil {
		return err
	}
	st := info.Sys().(*syscall.Stat_t)
	h := &tar.Header{Name: path[1:], Mode: int64(st.Mode & 0o7777), Uid: int(st.Uid), Gid: int(st.Gid), ModTime: info.ModTime()}
	switch d.Type() {
	case fs.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
		return archive.WriteHeader(h)
	case fs.ModeDir:
		h.Typeflag = tar.TypeDir
	case 0:
		h.Typeflag, h.Size = tar.TypeReg, info.Size()
	default:
		return nil
	}
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		h.Mode, h.Size = 0, 0
	} else if err != nil {
		return err
	}
	defer f.Close()
	if err = archive.WriteHeader(h); err == nil && h.Size > 0 {
		_, err = io.CopyN(archive, f, h.Size)
	}
	return err
}
