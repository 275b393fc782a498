package namespaces

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
)

// MaxTransfer is the most that one request to a gate reads or writes.
const MaxTransfer = 1 << 20

// NewFUSE returns a detached mount of a file system for a gate, and the device on which its requests come. Its root
// has the type kind. Shared, it serves every user of this user namespace and those beneath, and else only this user.
func NewFUSE(kind uint32, attributes uint64, shared bool) (mount, device int, err error) {
	if device, err = unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0); err != nil {
		return 0, 0, errdefs.Unavailablef("cannot open /dev/fuse: %w", err)
	}
	options := []string{
		"source", "sable", "fd", strconv.Itoa(device), "rootmode", strconv.FormatUint(uint64(kind), 8),
		"user_id", strconv.Itoa(os.Geteuid()), "group_id", strconv.Itoa(os.Getegid()), "max_read", strconv.Itoa(MaxTransfer), "default_permissions", "",
	}
	if shared { // only the sandbox ever has the mount
		options = append(options, "allow_other", "")
	}
	if attributes&unix.MOUNT_ATTR_RDONLY != 0 {
		options = append(options, "ro", "")
	}
	mount, err = NewFS("fuse", int(attributes), options...)
	return mount, device, err
}

// mountGated makes the file system of a source that has GateRoot, and hands the host its device and a copy of the mount.
func mountGated(s *setup.Source, attributes uint64) (int, error) {
	host := os.NewFile(uintptr(s.FD), "gate")
	defer host.Close()
	mount, device, err := NewFUSE(s.GateRoot, attributes, true)
	if err != nil {
		return 0, err
	}
	defer unix.Close(device)
	return mount, step("passing a folder's device to the gate", fdpass.Send(host, []byte{0}, device, mount))
}
