// Package native is the back end that needs no daemon, root or image. It isolates with Linux's namespaces, seccomp and
// cgroups, on a kernel from 5.14 on.
package native

import (
	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
)

// New returns the back end. Off Linux it makes no sandbox, and [sable.Auto] passes it over.
func New() sable.Backend {
	return backend.Only(driver{WrongSystem: "the native back end needs Linux; use {Backend} docker"})
}

type driver struct{ backend.WrongSystem }

func (driver) Name() string { return "native" }

func (driver) Capabilities() backend.Capabilities {
	return backend.Capabilities{Level: string(sable.LevelContainer), HostImage: true, OCIImages: true, Paths: true, Network: true, Gate: backend.CanGate()}
}
