// Package firecracker is the back end that runs each sandbox in a Firecracker microVM. It drives the firecracker program on
// PATH and, as root, its jailer.
package firecracker

import (
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/vm"
	"github.com/sable/sable/internal/host/image/buildstore"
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
func New(options Options) sable.Backend {
	return backend.Only(driver{options: options, WrongSystem: "the firecracker back end needs Linux; choose another {Backend}"})
}

type driver struct {
	backend.WrongSystem
	buildstore.Default
	options Options
}

func (driver) Name() string { return "firecracker" }

func (driver) Capabilities() backend.Capabilities { return vm.Capabilities() }
