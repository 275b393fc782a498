// Package gvisor is the back end that runs each sandbox on gVisor's kernel in user space. It drives the runsc program on
// PATH directly, with no daemon and no root.
//
// runsc starts in namespaces of its own, as the caller's user or, for root, as a user id that no other sandbox has. It
// serves a tree that is laid out as native's is, so the host's kernel holds read-only mounts and the cap on scratch
// space. A runsc inside a writable mount is refused. These options are always set, since their defaults differ between
// releases:
//
//   - --directfs=false, if runsc has that flag. With directfs, the default since May 2023, the code could rename and
//     delete mount points, and so uncover what they hide.
//   - --overlay2=none, --file-access-mounts=shared, so that each side sees the other's writes at once.
//   - --host-uds=none, --host-fifo=none, --network=none, so that nothing of the host's can be dialled.
//
// A writable root is the host's overlay too, and --file-access=shared keeps the names of a hard link in step. If
// it has none of the host's files, --host-fifo=open lets the code use its image's FIFOs.
//
// Before any code runs, each sandbox tries to delete a mount point of its own, and is refused if that works.
//
// Before December 2025, gVisor let the code open the guest's descriptors through /proc, so the stream is a socket, which
// cannot be opened that way. Before March 2023, its terminals ignored Ctrl-C, hung on an empty write and had no /dev/tty,
// so Sable sends SIGINT itself and skips such writes.
package gvisor

import (
	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/image/buildstore"
)

// New returns the back end. Off Linux, or without runsc, it makes no sandbox,
// and [sable.Auto] passes it over.
func New() sable.Backend {
	return backend.Only(driver{WrongSystem: "the gvisor back end needs Linux; use {Backend} docker"})
}

type driver struct {
	backend.WrongSystem
	buildstore.Default
}

func (driver) Name() string { return "gvisor" }

func (driver) Capabilities() backend.Capabilities {
	return backend.Capabilities{
		Level: string(sable.LevelUserKernel), HostImage: true, OCIImages: true, Paths: true, Network: true, Gate: backend.CanGate(),
		WritableRoot: true, Builds: true,
	}
}
