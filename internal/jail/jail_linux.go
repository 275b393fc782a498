package jail

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/relay"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// Capabilities are those that Enter needs in the new user namespace.
var Capabilities = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SYS_RESOURCE, unix.CAP_SETPCAP, unix.CAP_DAC_OVERRIDE}

// Namespaces are a sandbox's. The guest makes a cgroup namespace for each command, once that is in the code's cgroup.
const Namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// Attributes start a process in those namespaces, where uid and gid are known as
// id. Unless they are its own, they are its parent's, who may not drop any group.
func Attributes(id, uid, gid int, own bool, capabilities []uintptr) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Setsid: true, Cloneflags: Namespaces, AmbientCaps: capabilities,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: gid, Size: 1}},
		Credential:  &syscall.Credential{Uid: uint32(id), Gid: uint32(id), NoSetGroups: !own},

		GidMappingsEnableSetgroups: own,
	}
}

// Inside is what the guest keeps from the set-up.
type Inside struct {
	Runtime *os.Root // a writable view of wall.Runtime
	Cgroup  int      // a read-only view of Cgroup.Dir, or 0
}

// Enter builds the sandbox around this process. It must run on the main thread.
func Enter(config *Config) (inside Inside, err error) {
	if err := begin(config, wall.UID); err != nil {
		return inside, err
	}
	if config.Cgroup != nil && config.Cgroup.Dir != "" {
		if inside.Cgroup, err = (&Source{Path: wire.Text(config.Cgroup.Dir)}).open(readOnly); err != nil {
			return inside, err
		}
	}
	runtime, err := build(config)
	if err != nil {
		return inside, err
	}
	if inside.Runtime, err = os.OpenRoot("/proc/self/fd/" + strconv.Itoa(runtime)); err != nil {
		return inside, err
	}
	if err := errors.Join(unix.Sethostname([]byte(wall.Hostname)), raiseLoopback(), relay.AddRoutes(config.Routes)); err != nil {
		return inside, fault.Unavailablef("setting up the sandbox's loopback: %w", err)
	}
	return inside, dropPrivileges()
}

func begin(config *Config, uid int) error {
	if config.Version != wire.Version {
		return wire.ErrVersion
	}
	// Anywhere else, what follows would rearrange the caller's own mounts.
	if os.Getpid() != 1 || os.Getuid() != uid {
		return errors.New("the guest was not started in namespaces of its own")
	}
	unix.Umask(0o022)
	return nil
}

func raiseLoopback() error {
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

// sysctls belong to the sandbox's own namespaces.
var sysctls = [][2]string{
	{"/proc/sys/user/max_user_namespaces", "0"},
	{"/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"},
}

func setSysctls() error {
	for _, s := range sysctls {
		if err := os.WriteFile(s[0], []byte(s[1]), 0); err != nil {
			return fmt.Errorf("setting up the sandbox's namespaces: %w", err)
		}
	}
	return nil
}
