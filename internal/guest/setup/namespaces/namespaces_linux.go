package namespaces

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/guest/netproxy"
	"github.com/sable/sable/internal/guest/overlay"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// Inside is what the guest keeps from the set-up.
type Inside struct {
	Runtime *os.Root       // a writable view of protocol.Runtime
	Cgroup  int            // a read-only view of Cgroup.Dir, or 0
	Upper   *overlay.Upper // nil unless the root is writable
}

// Enter builds the sandbox around this process. It must run on the main thread.
func Enter(config *setup.Config) (inside Inside, err error) {
	uid, drop := protocol.UID, dropPrivileges
	if config.Overlay != nil {
		uid, drop = 0, KeepRoot
	}
	if err := begin(config, uid); err != nil {
		return inside, err
	}
	if config.Cgroup != nil && config.Cgroup.Dir != "" {
		if inside.Cgroup, err = openSource(&setup.Source{Path: protocol.Text(config.Cgroup.Dir)}, setup.MountReadOnly); err != nil {
			return inside, err
		}
	}
	var runtime int
	if runtime, inside.Upper, err = build(config); err != nil {
		return inside, err
	}
	if inside.Runtime, err = os.OpenRoot("/proc/self/fd/" + strconv.Itoa(runtime)); err != nil {
		return inside, err
	}
	if err := errors.Join(unix.Sethostname([]byte(protocol.Hostname)), RaiseLoopback(), netproxy.AddRoutes(config.Routes)); err != nil {
		return inside, errdefs.Unavailablef("setting up the sandbox's loopback: %w", err)
	}
	return inside, drop()
}

func begin(config *setup.Config, uid int) error {
	if config.Version != protocol.Version {
		return protocol.ErrVersion
	}
	// Anywhere else, what follows would rearrange the caller's own mounts.
	if os.Getpid() != 1 || os.Getuid() != uid {
		return errors.New("the guest was not started in namespaces of its own")
	}
	unix.Umask(0o022)
	return nil
}

// RaiseLoopback brings the loopback interface up.
func RaiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo)
}

type sysctl struct{ name, value string }

// sysctls belong to the sandbox's own namespaces.
var sysctls = []sysctl{
	{"user/max_user_namespaces", "0"},
	{"net/ipv4/ip_unprivileged_port_start", "0"},
}
