// Package gvisor is the back end that runs each sandbox on gVisor's kernel in user space. It drives the runsc program on
// PATH directly, with no daemon and no root.
//
// runsc starts in namespaces of its own, as the caller's user or, for root, as a user id that no other sandbox has. It
// serves a tree that is laid out as native's is, so the host's kernel holds read-only mounts and the cap on scratch
// space. A runsc inside a writable mount is refused. These options are always set, since their defaults differ between
// releases:
//
//   - --directfs=false, if runsc flags lists it: With directfs, the default since May 2023, the code could rename and
//     delete mount points, and so uncover what they hide.
//   - --overlay2=none, --file-access-mounts=shared: Writes reach a host folder at once, and the code sees the host's
//     changes.
//   - --host-uds=none, --host-fifo=none, --network=none: Nothing of the host's can be dialled.
//
// Before any code runs, each sandbox tries to delete a mount point of its own, and is refused if that works. Releases
// before these dates have faults that Sable works around:
//
//   - December 2025: The code can open the guest's descriptors through /proc; The stream is a socket, which cannot be
//     opened so. The code can reach only its own output and Sable's drivers in /sable.
//   - March 2023: ls and stat from coreutils 9 fail with Invalid argument; On amd64, it adds /sable/lib/statx.so to
//     LD_PRELOAD.
//   - March 2023: Terminals ignore Ctrl-C, hang on an empty write and have no /dev/tty; It sends SIGINT itself, and
//     skips such writes.
package gvisor

import (
	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
)

// New returns the back end. Off Linux, or without runsc, it makes no sandbox,
// and [sable.Auto] passes it over.
func New() sable.Backend {
	return backend.Only(driver{WrongSystem: "the gvisor back end needs Linux; use {Backend} docker"})
}

type driver struct{ backend.WrongSystem }

func (driver) Name() string { return "gvisor" }

func (driver) Capabilities() backend.Capabilities {
	return backend.Capabilities{
		Level: string(sable.LevelUserKernel), HostImage: true, OCIImages: true, Paths: true, Network: true, Gate: backend.CanGate(),
	}
}
