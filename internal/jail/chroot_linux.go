package jail

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Chroot gives the host's root, in new mount and process namespaces, a root
// folder that holds only config's image and mounts. The scratch space is /dev/shm.
func Chroot(config *Config) error {
	if err := begin(config, 0); err != nil {
		return err
	}
	// With no user namespace between them, mounts would else spread to the host's.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return step("making mounts private", err)
	}
	t, err := newTree(config)
	if err == nil {
		err = t.layCovers("/proc")
	}
	if err != nil {
		return err
	}
	// For the same reason, sysctls here would be the machine's.
	if err := t.laySystem(config, func() error { return nil }); err != nil {
		return err
	}
	if err := errors.Join(t.attach(t.scratch, "/dev/shm"), t.lay(config.Mounts)); err != nil {
		return err
	}
	return step("making the root read-only", t.seal())
}
