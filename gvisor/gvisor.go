// Package gvisor is the back end that runs each sandbox on gVisor's kernel in user space. It drives the runsc program on
// PATH directly, with no daemon and no root.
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
