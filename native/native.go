// Package native is the back end that needs no daemon, root or image. Its wall
// is Linux's namespaces, seccomp and cgroups, on a kernel from 5.14 on.
package native

import (
	"github.com/sable/sable"
	"github.com/sable/sable/internal/wall"
)

// New returns the back end. Off Linux it makes no sandbox, and [sable.Auto] passes it over.
func New() sable.Backend { return wall.Only(backend{}) }

type backend struct{}

func (backend) Name() string { return "native" }

func (backend) Capabilities() wall.Capabilities {
	return wall.Capabilities{Level: string(sable.LevelContainer), HostImage: true, OCIImages: true, Paths: true, Network: true, Overlays: true}
}
