package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

// fileError names the operation and the path. Each such failure is the caller's to correct.
func fileError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return errdefs.Invalidf("cannot %s %s: %w", op, path, err)
}

// statRegular fills st, and fails unless fd is a regular file.
func statRegular(fd int, st *unix.Stat_t) error {
	if err := unix.Fstat(fd, st); err != nil {
		return err
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return nil
	case unix.S_IFDIR:
		return unix.EISDIR
	}
	return errors.New("not a regular file")
}

func readFile(conn *protocol.Conn, path string) (err error) {
	defer func() { err = fileError("read", path, err) }()
	fd, err := openResolved(path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), path)
	defer f.Close()
	var st unix.Stat_t
	if err := statRegular(fd, &st); err != nil {
		return err
	}
	// The size is fixed first, so that a file that keeps growing still ends.
	if _, err := io.CopyBuffer(conn, io.LimitReader(f, st.Size), make([]byte, min(protocol.Chunk, st.Size+1))); err != nil {
		return err
	}
	return conn.Send(protocol.KindEOF, nil)
}

// writeFile replaces a file only once all of the new content has arrived.
// Mode 0 keeps the old file's permissions. A mode with a type makes a folder or a link instead.
func writeFile(conn *protocol.Conn, request *protocol.Request, limit int64) (err error) {
	path, mode, attributes := string(request.Path), request.Mode, request.Attributes
	switch mode.Type() {
	case fs.ModeDir:
		return putFolder(conn, path, mode&^fs.ModeDir)
	case fs.ModeSymlink:
		return putLink(conn, path)
	}
	defer func() { err = fileError("write", path, err) }()
	dir, name, err := resolve(path, resolveOptions{follow: true, mkdirs: true})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	perm := cmp.Or(uint32(mode.Perm()), 0o644)
	// Renaming needs no permission on the old file, so ask for it here.
	old, err := openIn(dir, name, unix.O_WRONLY)
	var st unix.Stat_t
	if err == nil {
		defer unix.Close(old)
		if err := statRegular(old, &st); err != nil {
			return err
		}
		perm = cmp.Or(uint32(mode.Perm()), st.Mode&0o777)
	} else if !errors.Is(err, unix.ENOENT) {
		return err
	}

	if mode&protocol.ExactPerm != 0 {
		perm = uint32(mode.Perm())
	}

	tempDir, temp := dir, uploadPrefix(old >= 0)+strconv.FormatUint(rand.Uint64(), 36)
	const tempFlags = unix.O_RDWR | unix.O_CREAT | unix.O_EXCL | unix.O_CLOEXEC
	fd, err := unix.Openat(tempDir, temp, tempFlags, 0o600)
	if old >= 0 && (errors.Is(err, unix.EROFS) || errors.Is(err, unix.EACCES) && request.Keep) { // a file mounted on its own, or in a read-only folder
		tempDir, temp = unix.AT_FDCWD, "/tmp/"+temp
		fd, err = unix.Openat(tempDir, temp, tempFlags, 0o600)
	}
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), path)
	defer f.Close()
	defer func() { _ = unix.Unlinkat(tempDir, temp, 0) }() // gone already if all went well
	if old >= 0 && (int(st.Uid) != os.Geteuid() || int(st.Gid) != os.Getegid()) {
		_ = unix.Fchown(fd, int(st.Uid), int(st.Gid)) // a file that root replaces stays its owner's
	}
	size, err := conn.WriteTo(&cappedWriter{f, limit})
	if err == nil {
		err = errors.Join(setAttributes(fd, attributes), unix.Fchmod(fd, perm))
	}
	if err != nil {
		return err
	}
	if request.Keep {
		keeping.Lock()
		defer keeping.Unlock()
		if err := checkUnchanged(dir, name, request.Replaces); err != nil {
			return err
		}
	}
	if old < 0 || !request.Keep || tempDir == dir && renameKeepsAll(old, fd) {
		err = unix.Renameat(tempDir, temp, dir, name)
		if old < 0 || !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.EXDEV) {
			return err
		}
	}
	return overwrite(dir, name, fd, size, attributes)
}

// uploadPrefix starts the name that an upload has until it is whole. A watch tells by it what the upload did.
func uploadPrefix(replaces bool) string {
	if replaces {
		return ".sable-over-"
	}
	return ".sable-new-"
}

type cappedWriter struct {
	w    io.Writer
	left int64
}

func (c *cappedWriter) Write(p []byte) (int, error) {
	c.left -= int64(len(p))
	if c.left < 0 {
		return 0, fmt.Errorf("it is larger than the disk limit (%w)", unix.ENOSPC)
	}
	return c.w.Write(p)
}

// removeFile removes a file, a link, or a folder with all that it holds.
func removeFile(path string) (err error) {
	defer func() { err = fileError("remove", path, err) }()
	dir, name, err := resolve(path, resolveOptions{})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	if err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	// The descriptor's own link is the one way to hand it to the standard library.
	root, err := os.OpenRoot(pathOf(dir))
	if err != nil {
		return err
	}
	defer root.Close()
	return root.RemoveAll(name)
}

func makeDir(path string) (err error) {
	defer func() { err = fileError("make the folder", path, err) }()
	dir, name, err := resolve(path, resolveOptions{follow: true, mkdirs: true})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	if err = unix.Mkdirat(dir, name, 0o755); err != nil && unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			return unix.EEXIST
		}
		return errdefs.Classf(errdefs.ErrNotDir, "a file has that name")
	}
	return err
}

func moveFile(from, to string) (err error) {
	defer func() { err = fileError("move", from+" to "+to, err) }()
	oldDir, oldName, err := resolve(from, resolveOptions{})
	if err != nil {
		return err
	}
	defer unix.Close(oldDir)
	if err := unix.Fstatat(oldDir, oldName, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err // before any parent is made
	}
	newDir, newName, err := resolve(to, resolveOptions{mkdirs: true})
	if err != nil {
		return err
	}
	defer unix.Close(newDir)
	if err = unix.Renameat(oldDir, oldName, newDir, newName); errors.Is(err, unix.EXDEV) {
		return errors.New("they are on different mounts; use the command mv")
	}
	return err
}
