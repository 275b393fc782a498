// Package qemu is the back end that runs each sandbox in a virtual machine, on QEMU's microvm machine type. It needs only
// what a distribution packages, and no root.
package qemu

import (
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/vm"
	"github.com/sable/sable/internal/host/image/buildstore"
)

// Options configure the back end. The zero value uses KVM and a kernel in /boot.
type Options struct {
	// Kernel is the path of the VM's kernel, a vmlinux or a vmlinuz.
	Kernel string
	// UnsafeEmulation emulates the processor instead of using KVM. That is slow, and
	// QEMU does not support it as a security boundary, so it is for tests.
	UnsafeEmulation bool
	// BootTimeout bounds the boot. It defaults to 30 s, or 3 minutes with emulation.
	BootTimeout time.Duration
}

// New returns the back end. Off Linux on x86-64, or without QEMU, KVM or a
// kernel, it makes no sandbox, and [sable.Auto] passes it over.
func New(options Options) sable.Backend {
	return backend.Only(driver{options: options, WrongSystem: "the qemu back end needs Linux on x86-64; choose another {Backend}"})
}

type driver struct {
	backend.WrongSystem
	buildstore.Default
	options Options
}

func (driver) Name() string { return "qemu" }

func (driver) Capabilities() backend.Capabilities { return vm.Capabilities() }
