//go:build unix

package gitrepo

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func openFolder(root *os.Root, dir string) (*os.File, error) {
	inRoot, err := root.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer inRoot.Close()
	// A File that came from a Root stats every entry that it lists.
	fd, err := unix.FcntlInt(inRoot.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), inRoot.Name()), nil
}

// giveTo gives what root has made to the owner of another entry.
func giveTo(owner fs.FileInfo, root *os.Root, rel string) {
	if st, ok := owner.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 {
		_ = root.Lchown(rel, int(st.Uid), int(st.Gid)) // a user namespace may lack that owner
	}
}
