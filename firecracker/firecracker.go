// Package firecracker is the back end whose wall is a Firecracker microVM. It
// drives the firecracker program on PATH and, as root, its jailer.
package firecracker

import (
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/vm"
	"github.com/sable/sable/internal/wall"
)

// Options configure the back end. The zero value uses a kernel in /boot.
type Options struct {
	// Kernel is the path of the VM's kernel, a vmlinux or a vmlinuz.
	Kernel string
	// BootTimeout bounds the boot. It defaults to 30 s.
	BootTimeout time.Duration
}

// New returns the back end. Off Linux, or without Firecracker, KVM or a kernel,
// it makes no sandbox, and [sable.Auto] passes it over.
func New(options Options) sable.Backend { return wall.Only(backend{options}) }

type backend struct{ options Options }

func (backend) Name() string { return "firecracker" }

func (backend) Capabilities() wall.Capabilities { return vm.Capabilities() }
