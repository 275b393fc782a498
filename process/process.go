// Package process is the back end for places with no user namespaces, such as a container. It isolates with Landlock,
// seccomp and rlimits, and is the weakest: each result's Isolation says what it lacks.
//
// The code has no network, not even loopback. It finds its workspace at
// $SABLE_WORKSPACE, which a [sable.Sandbox] still calls /workspace.
package process

import (
	"os"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
)

// New returns the back end. [sable.Auto] never chooses it.
func New() sable.Backend {
	return backend.Only(driver{WrongSystem: "the process back end needs Linux; use {Backend} docker"})
}

type driver struct {
	backend.WrongSystem
	// Tests set these to stand for an older kernel, and for a root who may not mount.
	newestABI *int
	noChroot  bool
}

func (driver) Name() string { return "process" }

func (b driver) Capabilities() backend.Capabilities {
	return backend.Capabilities{Level: string(sable.LevelProcess), HostImage: true, Gate: os.Geteuid() == 0 && !b.noChroot && backend.CanGate()}
}
