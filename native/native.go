// Package native is the back end that needs no daemon, root or image. It isolates with Linux's namespaces, seccomp and
// cgroups, on a kernel from 5.14 on.
//
// Under root, the code's host uid is random from 0x70000000 up, and is locked in /run/sable/uids. Installed software is
// an idmapped mount unless anyone may read it, and large scratch space is an ext4 file system in an unnamed sparse
// file. For an ordinary user the uid is the user's own, large scratch space is a polled folder, and the guest runs from
// a sealed copy in memory if the user owns its file.
//
// On cgroup v1, a sandbox's cgroups are made beneath the program's own. On v2 it uses its own cgroup if that is
// delegated, and moves the processes there to a leaf named sable-host, as the kernel requires. Otherwise it asks
// systemd for a scope.
package native

import (
	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/image/buildstore"
)

// New returns the back end. Off Linux it makes no sandbox, and [sable.Auto] passes it over.
func New() sable.Backend {
	return backend.Only(driver{WrongSystem: "the native back end needs Linux; use {Backend} docker"})
}

type driver struct {
	backend.WrongSystem
	buildstore.Default
}

func (driver) Name() string { return "native" }

func (driver) Capabilities() backend.Capabilities {
	return backend.Capabilities{
		Level: string(sable.LevelContainer), HostImage: true, OCIImages: true, Paths: true, Network: true, Gate: backend.CanGate(),
		WritableRoot: true, Builds: true,
	}
}
