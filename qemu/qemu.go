// Package qemu is the back end whose wall is a virtual machine under QEMU's
// microvm machine. It needs only what a distribution packages, and no root.
package qemu

import (
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/vm"
	"github.com/sable/sable/internal/wall"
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
func New(options Options) sable.Backend { return wall.Only(backend{options}) }

type backend struct{ options Options }

func (backend) Name() string { return "qemu" }

func (backend) Capabilities() wall.Capabilities { return vm.Capabilities() }
