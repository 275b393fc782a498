package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/firecracker"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/qemu"
)

func (f *backendFlags) registerVM(flags *pflag.FlagSet) {
	flags.StringVar(&f.kernel, "kernel", "", "the kernel `file` for the firecracker and qemu back ends; it implies one of them (default one in /boot)")
	flags.BoolVar(&f.emulation, "unsafe-emulation", false, "have --backend qemu emulate the processor, which is slow and no security boundary")
}

func (f *backendFlags) firecracker() sable.Backend {
	return firecracker.New(firecracker.Options{Kernel: f.kernel})
}

func (f *backendFlags) qemu() sable.Backend {
	return qemu.New(qemu.Options{Kernel: f.kernel, UnsafeEmulation: f.emulation})
}

// resolveVM is resolve for flags that choose a VM, or that fit no other back end.
func (f *backendFlags) resolveVM() (backend sable.Backend, chosen bool, err error) {
	switch {
	case f.emulation && f.name != "qemu":
		return backend, true, errors.New("--unsafe-emulation is for the qemu back end, and is never chosen automatically; add --backend qemu, or leave it out")
	case f.runtime != "" && f.kernel != "":
		return backend, true, errors.New("--runtime is for the docker back end, and --kernel for firecracker and qemu; leave one of them out")
	case f.runtime != "":
	case f.name == "firecracker":
		return f.firecracker(), true, nil
	case f.name == "qemu":
		return f.qemu(), true, nil
	case f.kernel != "" && f.name == "auto":
		return sable.Auto(f.firecracker(), f.qemu()), true, nil
	case f.kernel != "":
		return backend, true, fmt.Errorf("--kernel is for the firecracker and qemu back ends, not %s; leave one of them out", f.name)
	}
	return backend, false, nil
}

// inheritVM takes the template's values, unless the flags name a back end that has no use for them.
func (f *backendFlags) inheritVM(t *config.Template, flags *pflag.FlagSet) {
	same := !flags.Changed("backend") && !flags.Changed("runtime")
	if same || f.runtime == "" && (f.name == "auto" || f.name == "firecracker" || f.name == "qemu") {
		f.kernel = cmp.Or(f.kernel, t.Kernel)
	}
	if (same || f.name == "qemu") && !flags.Changed("unsafe-emulation") {
		f.emulation = t.UnsafeEmulation
	}
}
