package namespaces

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol/setup"
)

func openSource(s *setup.Source, attributes uint64) (fd int, err error) {
	if s.GateRoot != 0 {
		return mountGated(s, attributes)
	}
	fd = s.FD
	if fd != 0 {
		return fd, nil // the host has set its attributes
	}
	if fd, err = s.Detach(); err != nil {
		return 0, err
	}
	if err := setup.Restrict(fd, attributes); err != nil {
		return 0, errdefs.Unavailablef("cannot mount %s: %w", s.Path, err)
	}
	return fd, nil
}

// NewFS returns a detached mount of a new file system. options are pairs of key and value; a flag has no value.
func NewFS(kind string, attributes int, options ...string) (fd int, err error) {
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
		return 0, errdefs.Unavailablef("cannot mount a new %s: %w", kind, err)
	}
	return fd, nil
}

// freeze makes the file system of a mount read-only, and with it each copy that has been made of that mount.
func freeze(mount int) error {
	fs, err := unix.Fspick(mount, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(fs)
	if err := unix.FsconfigSetFlag(fs, "ro"); err != nil {
		return err
	}
	return unix.FsconfigReconfigure(fs)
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
	if err := setup.Restrict(fd, setup.MountReadOnly); err != nil {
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
