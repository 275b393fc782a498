package firecracker

import (
	"context"
	"fmt"
	"os"
	"path"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher/hostuser"
	"github.com/sable/sable/internal/backend/vm"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

const (
	releases = "https://github.com/firecracker-microvm/firecracker/releases"
	// The names of sockets in its working directory.
	apiSocket   = "api"
	vsockSocket = "vsock"
)

func (b driver) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	program, err := vm.Program("firecracker", "install it and its jailer from "+releases, plan)
	jailer, needs := "", []string{program}
	if err == nil && hostuser.RealRoot() {
		jailer, err = vm.Program("jailer", "root runs Firecracker only in its jailer, so install that from the same release at "+releases, plan)
		needs = append(needs, jailer)
	}
	if runtime.GOARCH == "arm64" { // where both read the layout of the processor's caches
		needs = append(needs, "/sys/devices/system/cpu")
	}
	return vm.Start(ctx, plan, &vm.Monitor{
		Name: "Firecracker", Kernel: b.options.Kernel, BootTimeout: b.options.BootTimeout, Unfiltered: forGlibc(program),
		Needs: needs, Transport: vmmsg.Vsock, Drivers: []string{"vmw_vsock_virtio_transport"},
		KernelArgs: []string{"reboot=k", "i8042.noaux", "i8042.nomux", "i8042.dumbkbd"},
		Describe: func(machine *vm.Machine, config *setup.Monitor) (vm.Connect, error) {
			return describe(program, jailer, machine, config)
		},
	}, err)
}

func describe(program, jailer string, machine *vm.Machine, config *setup.Monitor) (vm.Connect, error) {
	args := []string{program}
	config.Jailer = jailer != ""
	if config.Jailer {
		// The jailer is given no cgroup, since it starts in the sandbox's.
		owner := strconv.Itoa(config.Owner)
		args = []string{jailer, "--id", machine.ID, "--exec-file", program, "--uid", owner, "--gid", owner, "--chroot-base-dir", setup.MonitorRoot, "--"}
		config.Dir = protocol.Text(path.Join(setup.MonitorRoot, path.Base(program), machine.ID, "root"))
	}
	config.Args = protocol.Texts(append(args, "--api-sock", apiSocket, "--level", "Error"))
	// Firecracker takes the guest's connection to a port to the socket that is named for it.
	config.Dial, config.Listen = &setup.Socket{Name: apiSocket}, &setup.Socket{Name: fmt.Sprintf("%s_%d", vsockSocket, vmmsg.Port)}
	api, err := share(machine, config.Dial)
	if err != nil {
		return nil, err
	}
	listener, err := share(machine, config.Listen)
	if err != nil {
		return nil, err
	}
	return func(ended <-chan struct{}) (*os.File, error) {
		defer api.Close()
		defer listener.Close() // so the VM gets one connection
		go func() {
			<-ended
			listener.Close()
		}()
		if err := configure(api, machine); err != nil {
			return nil, err
		}
		return accept(listener)
	}, nil
}

// share makes a socket for the supervisor to bind or connect, since only it sees the monitor's folder.
func share(machine *vm.Machine, socket *setup.Socket) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	ours := os.NewFile(uintptr(fd), socket.Name)
	machine.Keep(ours)
	if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	socket.FD = machine.Pass(os.NewFile(uintptr(fd), socket.Name))
	return ours, nil
}

func accept(listener *os.File) (*os.File, error) {
	raw, err := listener.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	if waitErr := raw.Read(func(listening uintptr) bool {
		fd, _, err = unix.Accept4(int(listening), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		return err != unix.EAGAIN //nolint:errorlint // it is a bare errno
	}); waitErr != nil {
		return nil, waitErr
	} else if err != nil {
		return nil, os.NewSyscallError("accept", err)
	}
	return os.NewFile(uintptr(fd), "stream"), nil
}
