package setup

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Capabilities are those that the guest's set-up needs in the new user namespace.
var Capabilities = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SYS_RESOURCE, unix.CAP_SETPCAP, unix.CAP_DAC_OVERRIDE}

// RootCapabilities are those of code that is root: Docker's default, less CAP_NET_RAW and CAP_MKNOD.
const RootCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_KILL |
	1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SYS_CHROOT |
	1<<unix.CAP_AUDIT_WRITE | 1<<unix.CAP_SETFCAP

// RootGuestCapabilities add what the guest needs to read the state and the limits of every user's processes.
const RootGuestCapabilities = RootCapabilities | 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_SYS_RESOURCE

// Namespaces are a sandbox's. The guest makes a cgroup namespace for each command, once that is in the code's cgroup.
const Namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// RootAttributes start a process in those namespaces as their root, with count ids that are the host's from uid and gid on.
// Unless they are its own, it has just its parent's.
func RootAttributes(uid, gid, count int, own bool) *syscall.SysProcAttr {
	attributes := Attributes(0, uid, gid, own, nil)
	attributes.UidMappings[0].Size, attributes.GidMappings[0].Size = count, count
	return attributes
}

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
