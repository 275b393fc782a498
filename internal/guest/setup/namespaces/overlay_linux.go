package namespaces

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol/setup"
)

// attachEntry puts an entry's source in place, or the overlay that it describes.
func (t *tree) attachEntry(e *setup.Entry) (err error) {
	mount := t.detached[e.Source]
	if e.Lower != nil {
		if mount, err = t.overlay(t.detached[e.Lower], mount); err != nil {
			return step("laying an overlay at "+string(e.Path), err)
		}
	}
	return t.attach(mount, string(e.Path))
}

// overlay returns a detached overlay, and closes the two detached mounts that it is made of.
func (t *tree) overlay(lower, layers int) (mount int, err error) {
	// Before Linux 6.15 a layer must be attached, and is named by a path.
	if err := unix.Fchdir(t.coveredDir); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, unix.Chdir("/")) }()
	for name, fd := range map[string]int{"lower": lower, "layers": layers} {
		if err := errors.Join(unix.Mkdir(name, 0o700), unix.MoveMount(fd, "", unix.AT_FDCWD, name, unix.MOVE_MOUNT_F_EMPTY_PATH), unix.Close(fd)); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, unix.Unmount(name, unix.MNT_DETACH), unix.Rmdir(name)) }()
	}
	// userxattr rules out redirects and copies of metadata alone, so the upper layer
	// says all by itself. Without volatile, the sandbox's end would sync the host's whole disk.
	return newFS("overlay", setup.MountWritable, "lowerdir", "lower", "upperdir", "layers/files", "workdir", "layers/work",
		"userxattr", "", "volatile", "", "index", "off")
}
