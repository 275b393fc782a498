//go:build unix

package mounts

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// IdentityOf identifies the file that info describes.
func IdentityOf(info fs.FileInfo) Identity {
	st := info.Sys().(*syscall.Stat_t)
	return Identity{Dev: uint64(st.Dev), Ino: st.Ino, UID: int(st.Uid), GID: int(st.Gid)} //nolint:unconvert // Dev is narrower on macOS
}

// list reads a folder. Entries have their type, and with modes a regular file
// has its set-id bits too, at the cost of a stat.
func list(dir *os.Root, modes bool) ([]entry, error) {
	inRoot, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer inRoot.Close()
	// A File that came from a Root stats every entry that it lists.
	fd, err := unix.FcntlInt(inRoot.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), inRoot.Name())
	defer f.Close()
	found, err := f.ReadDir(-1)
	entries := make([]entry, len(found))
	for i, e := range found {
		entries[i] = entry{e.Name(), e.Type()}
		var st unix.Stat_t
		if modes && e.Type().IsRegular() && unix.Fstatat(fd, e.Name(), &st, unix.AT_SYMLINK_NOFOLLOW) == nil &&
			st.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
			entries[i].mode |= setID
		}
	}
	return entries, err
}
