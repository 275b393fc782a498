package setup

import (
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
)

// Mount attributes. Every mount goes through descriptors, never through a path
// that could change after it was checked (CVE-2021-30465).
const (
	MountWritable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	MountReadOnly = MountWritable | unix.MOUNT_ATTR_RDONLY
	MountDevice   = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC
)

// Detach returns a detached copy of the source and its submounts, if it is
// still what the host checked.
func (s *Source) Detach() (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, string(s.Path), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return 0, errdefs.Unavailablef("cannot mount %s: %w", s.Path, err)
	}
	var st unix.Stat_t
	if s.Ino != 0 && (unix.Fstat(fd, &st) != nil || st.Dev != s.Dev || st.Ino != s.Ino) {
		unix.Close(fd)
		return 0, errdefs.Invalidf("%s was replaced while the sandbox started; try again", s.Path)
	}
	return fd, nil
}

// MountAttributes are those of a host folder.
func MountAttributes(mayWrite bool) uint64 {
	if mayWrite {
		return MountWritable
	}
	return MountReadOnly
}

// Restrict sets a detached mount's attributes. It also keeps out what the host mounts later, which would not be read-only.
func Restrict(fd int, attributes uint64) error {
	return unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE})
}
