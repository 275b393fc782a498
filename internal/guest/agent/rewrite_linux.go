package agent

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// keeping is held from the check of a file to its replacement, by each write that has Keep.
var keeping sync.Mutex

// checkUnchanged fails unless the file has that SHA-256, if one is given.
func checkUnchanged(dir int, name, want string) error {
	if want == "" {
		return nil
	}
	fd, err := openIn(dir, name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	var st unix.Stat_t
	if err := statRegular(fd, &st); err != nil {
		return err
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, io.LimitReader(f, protocol.MaxEdited+1)); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != want {
		return protocol.ErrChanged
	}
	return nil
}

// renameKeepsAll reports whether the file fresh can take the place of old with no loss of
// a hard link, an owner, a mode or an attribute. A rename is preferred, since no reader sees half of one.
func renameKeepsAll(old, fresh int) bool {
	var a, b unix.Stat_t
	return unix.Fstat(old, &a) == nil && unix.Fstat(fresh, &b) == nil &&
		a.Nlink <= 1 && a.Uid == b.Uid && a.Gid == b.Gid && a.Mode == b.Mode && !hasAttributes(old)
}

// hasAttributes passes over the labels that a security module gives every file.
func hasAttributes(fd int) bool {
	list := make([]byte, 4<<10)
	n, err := unix.Flistxattr(fd, list)
	if err != nil {
		return errors.Is(err, unix.ERANGE)
	}
	return slices.ContainsFunc(strings.Split(string(list[:n]), "\x00"), func(name string) bool { return name != "" && !strings.HasPrefix(name, "security.") })
}

// overwrite copies a finished upload of that size into a file. What lies past the
// file's old end goes first, so that a full disk leaves it as it was.
func overwrite(dir int, name string, from int, size int64, attributes map[string]string) error {
	to, err := openIn(dir, name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(to)
	var st unix.Stat_t
	if err := statRegular(to, &st); err != nil {
		return err
	}
	if err := copyRange(to, from, st.Size, size); err != nil {
		return errors.Join(err, unix.Ftruncate(to, st.Size))
	}
	if err := copyRange(to, from, 0, min(st.Size, size)); err != nil {
		return err
	}
	return errors.Join(unix.Ftruncate(to, size), setAttributes(to, attributes))
}

func copyRange(to, from int, offset, end int64) error {
	if _, err := unix.Seek(to, offset, io.SeekStart); err != nil {
		return err
	}
	for offset < end {
		if n, err := unix.Sendfile(to, from, &offset, int(end-offset)); err != nil || n == 0 {
			return cmp.Or(err, io.ErrUnexpectedEOF)
		}
	}
	return nil
}
