// Package gvisor is the back end whose wall is gVisor's kernel in user space.
// It drives the runsc program on PATH directly, with no daemon and no root.
package gvisor

import (
	"github.com/sable/sable"
	"github.com/sable/sable/internal/wall"
)

// New returns the back end. Off Linux, or without runsc, it makes no sandbox,
// and [sable.Auto] passes it over.
func New() sable.Backend { return wall.Only(backend{}) }

type backend struct{}

func (backend) Name() string { return "gvisor" }

func (backend) Capabilities() wall.Capabilities {
	return wall.Capabilities{
		Level: string(sable.LevelUserKernel), HostImage: true, OCIImages: true, Paths: true, Network: true, Overlays: true,
		OpenDescriptors: true, EndlessTerminals: true,
	}
}
