package jail

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/fault"
)

// Mount attributes. Every mount goes through descriptors, never through a path
// that could change after it was checked (CVE-2021-30465).
const (
	writable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = writable | unix.MOUNT_ATTR_RDONLY
	device   = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC
)

// Detach returns a detached copy of the source and its submounts, if it is
// still what the host checked.
func (s *Source) Detach() (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, string(s.Path), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return 0, fault.Unavailablef("cannot mount %s: %w", s.Path, err)
	}
	var st unix.Stat_t
	if s.Ino != 0 && (unix.Fstat(fd, &st) != nil || st.Dev != s.Dev || st.Ino != s.Ino) {
		unix.Close(fd)
		return 0, fault.Invalidf("%s was replaced while the sandbox started; try again", s.Path)
	}
	return fd, nil
}

func (s *Source) open(attributes uint64) (fd int, err error) {
	if fd = s.FD; fd != 0 {
		return fd, nil // the host has set its attributes
	}
	if fd, err = s.Detach(); err != nil {
		return 0, err
	}
	if err := restrict(fd, attributes); err != nil {
		return 0, fault.Unavailablef("cannot mount %s: %w", s.Path, err)
	}
	return fd, nil
}

// Restrict gives a detached mount the attributes that the guest would give it.
func Restrict(fd int, mayWrite bool) error { return restrict(fd, attributesFor(mayWrite)) }

func attributesFor(mayWrite bool) uint64 {
	if mayWrite {
		return writable
	}
	return readOnly
}

// restrict also keeps out what the host mounts later, which would not be read-only.
func restrict(fd int, attributes uint64) error {
	return unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE})
}

// newFS returns a detached mount of a new file system. options are pairs of key and value; a flag has no value.
func newFS(kind string, attributes int, options ...string) (fd int, err error) {
	fs, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err == nil {
		defer unix.Close(fs)
		for ; err == nil && len(options) > 0; options = options[2:] {
			if options[1] == "" {
				err = unix.FsconfigSetFlag(fs, options[0])
			} else {
				err = unix.FsconfigSetString(fs, options[0], options[1])
			}
		}
	}
	if err == nil {
		err = unix.FsconfigCreate(fs)
	}
	if err == nil {
		fd, err = unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, attributes)
	}
	if err != nil {
		return 0, fault.Unavailablef("cannot mount a new %s: %w", kind, err)
	}
	return fd, nil
}

// clone returns a detached copy of what dir and name lead to. A link is copied itself.
func clone(dir int, name string) (int, error) {
	return unix.OpenTree(dir, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
}

// move attaches a detached mount onto the entry that target is open on.
func move(mount, target int) error {
	return unix.MoveMount(mount, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// cover mounts a read-only copy of what source is open on over target.
func cover(source, target int) error {
	fd, err := clone(source, "")
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := restrict(fd, readOnly); err != nil {
		return err
	}
	return move(fd, target)
}

// find opens an entry beneath dir, through no link. The entry may be one.
func find(dir int, name string) (int, error) {
	return unix.Openat2(dir, cmp.Or(name, "."), &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func kindOf(fd int) uint32 {
	var st unix.Stat_t
	_ = unix.Fstat(fd, &st) // the mount that follows fails if this does
	return st.Mode & unix.S_IFMT
}

func step(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}
