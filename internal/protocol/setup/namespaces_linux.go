package setup

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Capabilities are those that the guest's set-up needs in the new user namespace.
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
