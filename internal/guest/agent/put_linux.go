package agent

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// putFolder makes a folder and its parents unless it is there. A perm of 0, without protocol.ExactPerm, keeps its permissions or gives 0755.
func putFolder(conn *protocol.Conn, path string, perm fs.FileMode) (err error) {
	defer func() { err = fileError("make the folder", path, err) }()
	if _, err := conn.WriteTo(&cappedWriter{w: new(bytes.Buffer)}); err != nil { // a folder has no content
		return err
	}
	dir, name, err := resolve(path, resolveOptions{follow: true, mkdirs: true})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := unix.Mkdirat(dir, name, 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	fd, err := openIn(dir, name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if perm == 0 {
		return nil
	}
	return unix.Chmod(pathOf(fd), uint32(perm.Perm()))
}

// putLink makes a symbolic link, whose content is its target. It replaces a file or a link, but not a folder.
func putLink(conn *protocol.Conn, path string) (err error) {
	defer func() { err = fileError("make the link", path, err) }()
	var target bytes.Buffer
	if _, err := conn.WriteTo(&cappedWriter{&target, unix.PathMax}); err != nil {
		return err
	}
	dir, name, err := resolve(path, resolveOptions{mkdirs: true})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := unix.Symlinkat(target.String(), dir, name); !errors.Is(err, unix.EEXIST) {
		return err
	}
	temp := uploadPrefix(true) + strconv.FormatUint(rand.Uint64(), 36)
	if err := unix.Symlinkat(target.String(), dir, temp); err != nil {
		return err
	}
	defer func() { _ = unix.Unlinkat(dir, temp, 0) }() // gone already if all went well
	return unix.Renameat(dir, temp, dir, name)
}
