package qemu

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/vm"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

// emulatedCPU is the least that current builds of NumPy run on. Wider vectors are slower to emulate,
// and OpenBLAS takes QEMU's own model for an Opteron, whose instructions it lacks.
const emulatedCPU = "Nehalem,+rdrand"

func (b driver) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	program, err := vm.Program("qemu-system-x86_64", "install QEMU (on Debian, `apt install qemu-system-x86`)", plan)
	monitor := &vm.Monitor{
		Name: "QEMU", Kernel: b.options.Kernel, BootTimeout: b.options.BootTimeout, Emulated: b.options.UnsafeEmulation,
		Needs: parts(program), Transport: vmmsg.Serial, Drivers: []string{"virtio_console"}, KernelArgs: []string{"reboot=t"},
		Describe: func(machine *vm.Machine, config *setup.Monitor) (vm.Connect, error) {
			ours, theirs, err := fdpass.Pair(unix.SOCK_STREAM)
			if err != nil {
				return nil, err
			}
			config.Args, config.Stream = protocol.Texts(b.arguments(program, machine)), machine.Pass(theirs)
			machine.Keep(ours)
			return func(<-chan struct{}) (*os.File, error) { return ours, nil }, nil
		},
	}
	if monitor.Emulated {
		monitor.KernelArgs = append(monitor.KernelArgs, emulatedKernelArgs()...)
	}
	return vm.Start(ctx, plan, monitor, err)
}

// parts returns the program with its libraries and firmware, wherever it is installed.
func parts(program string) []string {
	parts := []string{program}
	for _, name := range []string{"lib", "lib64", "share/qemu"} {
		if dir := filepath.Join(program, "../..", name); unix.Access(dir, unix.X_OK) == nil && filepath.Dir(dir) != "/" {
			parts = append(parts, dir)
		}
	}
	return parts
}

func (b driver) arguments(program string, machine *vm.Machine) []string {
	accelerator, cpu := "kvm", "host,-vmx,-svm"
	if b.options.UnsafeEmulation {
		accelerator, cpu = "tcg,tb-size=192", emulatedCPU
	}
	args := []string{
		program, "-nodefaults", "-no-user-config", "-display", "none", "-nic", "none", "-no-reboot",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-machine", "microvm,acpi=on,rtc=on", "-accel", accelerator, "-cpu", cpu,
		"-smp", strconv.Itoa(machine.CPUs), "-m", fmt.Sprintf("%dM", machine.MemoryMiB),
		"-kernel", vm.KernelFile, "-initrd", vm.InitrdFile, "-append", machine.CommandLine,
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-global", "virtio-mmio.force-legacy=false",
		"-device", "virtio-serial-device,max_ports=2", "-chardev", "socket,id=stream,fd=3", "-device", "virtserialport,chardev=stream,nr=1",
	}
	for _, disk := range machine.Disks {
		mode := "readonly=on"
		if disk.Writable {
			mode = "cache=unsafe,werror=report" // else a full host disk would pause the VM
		}
		args = append(args, "-drive", fmt.Sprintf("if=none,format=raw,file.locking=off,id=%s,file=%[1]s,%s", disk.File, mode), "-device", "virtio-blk-device,drive="+disk.File)
	}
	return args
}
