package vminit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

// deviceWait is how long a driver gets to show its device.
const deviceWait = 10 * time.Second

const driverRemedy = "use a kernel that has it built in, or keep the kernel's modules in lib/modules beside its boot folder"

func loadModules() error {
	entries, _ := os.ReadDir(vmmsg.Modules) // a kernel may have none
	for _, entry := range entries {
		path := filepath.Join(vmmsg.Modules, entry.Name())
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = unix.FinitModule(fd, "", 0)
			unix.Close(fd)
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("cannot load the module %s: %w; check that the kernel and its modules are of one build", entry.Name(), err)
		}
	}
	return nil
}

func eventually(done func() bool) bool {
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > deviceWait {
			return done()
		}
	}
	return true
}

func connect(transport string) (*os.File, error) {
	if transport == vmmsg.Serial {
		return openPort()
	}
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		wait := unix.NsecToTimeval(int64(deviceWait))
		_ = unix.SetsockoptTimeval(fd, unix.AF_VSOCK, unix.SO_VM_SOCKETS_CONNECT_TIMEOUT, &wait) // or else two seconds
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Connect(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: vmmsg.Port})
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach the host by vsock: %w; for CONFIG_VIRTIO_VSOCKETS, %s", err, driverRemedy)
	}
	return os.NewFile(uintptr(fd), "stream"), nil
}

func openPort() (*os.File, error) {
	fd := -1
	if !eventually(func() bool {
		if ports, _ := filepath.Glob("/dev/vport*"); fd < 0 && len(ports) > 0 {
			fd, _ = unix.Open(ports[0], unix.O_RDWR|unix.O_CLOEXEC, 0)
		}
		// Until the driver has heard that the host's end is open, a read finds the end of the stream.
		state := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		_, _ = unix.Poll(state, 0)
		return state[0].Revents == unix.POLLOUT
	}) {
		return nil, fmt.Errorf("no serial port leads to the host; for CONFIG_VIRTIO_CONSOLE and CONFIG_VIRTIO_MMIO, %s", driverRemedy)
	}
	return os.NewFile(uintptr(fd), "stream"), nil
}

// findDisk goes by label, since monitors and kernels order devices in their own ways.
func findDisk(label string) (device string, found bool) {
	const labelOffset, labelSize = 1024 + 0x78, 16 // in the superblock
	devices, _ := filepath.Glob("/dev/vd?")
	for _, device := range devices {
		fd, err := unix.Open(device, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		has := make([]byte, labelSize)
		_, _ = unix.Pread(fd, has, labelOffset)
		unix.Close(fd)
		if strings.TrimRight(string(has), "\x00") == label {
			return device, true
		}
	}
	return "", false
}

func mountDisks(config *vmmsg.Config) error {
	for _, disk := range config.Disks {
		var device string
		if !eventually(func() (found bool) { device, found = findDisk(disk.Label); return found }) {
			return fmt.Errorf("the VM does not see its %s disk; for CONFIG_VIRTIO_BLK, %s", disk.Label, driverRemedy)
		}
		at, flags, options := vmmsg.MountPoint(disk.Label), uintptr(unix.MS_RDONLY), ""
		if disk.Writable {
			flags, options = 0, "noinit_itable,nobarrier"
		}
		if err := errors.Join(os.MkdirAll(at, 0o755), unix.Mount(device, at, "ext4", flags|unix.MS_NOSUID|unix.MS_NODEV, options)); err != nil {
			return fmt.Errorf("cannot mount the %s disk: %w; for CONFIG_EXT4_FS, %s", disk.Label, err, driverRemedy)
		}
	}
	_, user := config.IDs()
	for i, isDir := range config.Copies {
		var err error
		if isDir {
			err = os.Mkdir(vmmsg.CopyPath(i), 0o755)
		} else {
			err = os.WriteFile(vmmsg.CopyPath(i), nil, 0o600)
		}
		if err := errors.Join(err, os.Chown(vmmsg.CopyPath(i), user, user)); err != nil {
			return err
		}
	}
	return nil
}
