package namespaces

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// A mount or a masked entry stays in place because it is a mount point, and Linux
// refuses to rename or delete a mount point only in the mount namespace that has the
// mount. gVisor's file server, the gofer, has Sable's mounts. But with directfs, the
// default since May 2023, gVisor's kernel changes files itself, from a namespace that
// has none of them. So Sable turns directfs off, and proves in each sandbox that it is.

// canaryMount is a mount point in a writable folder, where only the guest can find it.
const canaryMount = setup.GuestRuntime + "/" + setup.GuestDirName + "/canary"

// askForFlags starts `runsc flags`, which takes about as long as laying out the sandbox's files.
func (r *Runsc) askForFlags() error {
	r.listing = r.command([]string{r.Args[0], "flags"})
	r.listing.Stdout, r.listing.Stderr = &r.listed, &r.listed
	return step("starting runsc", r.listing.Start())
}

// withoutDirectFS returns runsc's arguments. Releases that lack directfs reject its flag.
func (r *Runsc) withoutDirectFS() ([]string, error) {
	if err := r.listing.Wait(); err != nil {
		return nil, fmt.Errorf("asking runsc for its flags: %w: %s", err, &r.listed)
	}
	if !r.hasDirectFS() {
		return r.Args, nil
	}
	return slices.Insert(slices.Clone(r.Args), 1, "--directfs=false"), nil
}

func (r *Runsc) hasDirectFS() bool { return bytes.Contains(r.listed.Bytes(), []byte("-directfs")) }

// layCanary makes canaryMount, in the way that a hidden file is covered.
func (t *tree) layCanary() error {
	target, err := t.point(canaryMount, false)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	return cover(target, target)
}

// checkMountPointsStay runs on gVisor's kernel, before any code does.
func checkMountPointsStay() error {
	switch err := unix.Unlink(canaryMount); {
	case errors.Is(err, unix.EBUSY):
		return nil
	case err != nil:
		return step("checking that runsc keeps mount points in place", err)
	}
	return errdefs.Unsupportedf("this runsc would let the code rename and delete mount points; "+
		"if it is a wrapper, have it pass on `flags` and --directfs=false and add no --overlay2, or %w", protocol.ErrOtherBackend)
}
