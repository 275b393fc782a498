package namespaces

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol/setup"
)

// Chroot gives the host's root, in new mount and process namespaces, a root
// folder that holds only config's image and mounts. The scratch space is /dev/shm.
func Chroot(config *setup.Config) error {
	if err := begin(config, 0); err != nil {
		return err
	}
	// With no user namespace between them, mounts would else spread to the host's.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return step("making mounts private", err)
	}
	// For the same reason, sysctls here would be the machine's.
	t, err := newSystem(config, nil)
	if err != nil {
		return err
	}
	if err := errors.Join(t.attach(t.scratch, "/dev/shm"), t.lay(config.Mounts), t.showLimits(config.Size)); err != nil {
		return err
	}
	return step("making the root read-only", t.seal())
}
