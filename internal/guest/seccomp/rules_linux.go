package seccomp

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// newestCall is the last system call that the rules below have considered.
const newestCall = unix.SYS_REMOVEXATTRAT

const (
	namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWUSER |
		unix.CLONE_NEWPID | unix.CLONE_NEWNET
	setID = unix.S_ISUID | unix.S_ISGID
	// creates are the flags with which open looks at its mode.
	creates = unix.O_CREAT | (unix.O_TMPFILE &^ unix.O_DIRECTORY)
)

// The calls that act on the process or thread which their first argument names.
var (
	Signalling = []uint32{unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO}
	Scheduling = []uint32{unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR, unix.SYS_SCHED_SETAFFINITY}
)

// Sandbox binds the guest and the code alike.
func Sandbox() []Rule { return append(WritableRoot(), NoSetUserID()...) }

// WritableRoot is Sandbox less NoSetUserID, since packages hold set-id files. Those give nothing under no_new_privs.
func WritableRoot() []Rule {
	family := func(low, high uint32) []Rule {
		return Answer(unix.EAFNOSUPPORT, []Cond{Between(0, low, high)}, unix.SYS_SOCKET, unix.SYS_SOCKETPAIR)
	}
	return slices.Concat(
		// Mounts and namespaces.
		Deny(unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT, unix.SYS_SETNS,
			unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT,
			unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR, unix.SYS_OPEN_BY_HANDLE_AT),
		DenyWhen([]Cond{AnyBit(0, namespaces)}, unix.SYS_CLONE),
		DenyWhen([]Cond{AnyBit(0, namespaces|unix.CLONE_NEWTIME)}, unix.SYS_UNSHARE),
		// Large parts of the kernel that ordinary programs do without.
		Deny(unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_BPF,
			unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_USERFAULTFD, unix.SYS_PERF_EVENT_OPEN,
			unix.SYS_FANOTIFY_INIT, unix.SYS_KCMP, unix.SYS_PIDFD_GETFD, unix.SYS_PROCESS_MADVISE,
			unix.SYS_MOVE_PAGES, unix.SYS_MIGRATE_PAGES, unix.SYS_LSM_SET_SELF_ATTR),
		// Running the machine.
		Deny(unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD,
			unix.SYS_KEXEC_FILE_LOAD, unix.SYS_REBOOT, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_ACCT,
			unix.SYS_SYSLOG, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD, unix.SYS_SETTIMEOFDAY, unix.SYS_CLOCK_SETTIME,
			unix.SYS_VHANGUP, unix.SYS_LOOKUP_DCOOKIE, unix.SYS_NFSSERVCTL),
		// Every socket family but Unix, IPv4, IPv6 and netlink. That covers AF_VSOCK and AF_ALG.
		family(unix.AF_INET+1, unix.AF_INET6-1), family(unix.AF_INET6+1, unix.AF_NETLINK-1), family(unix.AF_NETLINK+1, ^uint32(0)),
		// Typing into a terminal (CVE-2017-5226).
		DenyWhen([]Cond{Is(1, unix.TIOCSTI)}, unix.SYS_IOCTL),
		DenyWhen([]Cond{Is(1, unix.TIOCLINUX)}, unix.SYS_IOCTL),
		// A filter cannot read the mode that openat2 takes.
		Answer(unix.ENOSYS, nil, unix.SYS_OPENAT2),

		archRules(),
	)
}

// NoSetUserID denies set-id files, which would outlive the sandbox in a host folder. NoSetGroupID has the rest.
func NoSetUserID() []Rule {
	return slices.Concat(
		denyChmod(unix.S_ISUID),
		DenyWhen([]Cond{AnyBit(2, setID)}, unix.SYS_MKNODAT),
		DenyWhen([]Cond{AnyBit(2, creates), AnyBit(3, setID)}, unix.SYS_OPENAT),
		DenyWhen([]Cond{AnyBit(1, setID)}, oldCreate...),
		DenyWhen([]Cond{AnyBit(1, creates), AnyBit(2, setID)}, OldOpen...),
	)
}

// NoSetGroupID binds code that can change a host file's mode with nothing in between.
// It denies that bit to folders too, since a filter cannot tell them from files.
func NoSetGroupID() []Rule { return denyChmod(unix.S_ISGID) }

func denyChmod(bit uint32) []Rule {
	return slices.Concat(
		DenyWhen([]Cond{AnyBit(1, bit)}, append(slices.Clone(oldChmod), unix.SYS_FCHMOD)...),
		DenyWhen([]Cond{AnyBit(2, bit)}, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2))
}

// OneID has a change to any user or group but root succeed and do nothing, in a sandbox that has no other.
func OneID() []Rule {
	const unchanged = ^uint32(0) // -1
	pretend := func(args []int, calls ...uint32) (rules []Rule) {
		for _, arg := range args {
			rules = append(rules, Answer(0, []Cond{Between(arg, 1, unchanged-1)}, calls...)...)
		}
		return rules
	}
	return slices.Concat(
		pretend([]int{1, 2}, append(slices.Clone(oldChown), unix.SYS_FCHOWN)...),
		pretend([]int{2, 3}, unix.SYS_FCHOWNAT),
		pretend([]int{0}, unix.SYS_SETUID, unix.SYS_SETGID),
		pretend([]int{0, 1}, unix.SYS_SETREUID, unix.SYS_SETREGID),
		pretend([]int{0, 1, 2}, unix.SYS_SETRESUID, unix.SYS_SETRESGID),
		Answer(0, nil, unix.SYS_SETGROUPS))
}

// Zygote binds a Python that is forked into sandboxes, which it must be able to enter.
func Zygote() []Rule {
	return slices.DeleteFunc(Sandbox(), func(r Rule) bool { return r.Call == unix.SYS_SETNS })
}

// Gate binds the process that serves host folders. It starts no program and reaches no other process or socket.
// It needs openat2, and keeps the set-group-id bit of folders.
func Gate() []Rule {
	own := uint32(os.Getpid())
	return slices.Concat(
		slices.DeleteFunc(append(Sandbox(), NoSetGroupID()...), func(r Rule) bool { return r.Call == unix.SYS_OPENAT2 || r.Call == unix.SYS_FCHMODAT }),
		Deny(unix.SYS_EXECVE, unix.SYS_EXECVEAT, unix.SYS_SOCKET, unix.SYS_SOCKETPAIR, unix.SYS_CONNECT, unix.SYS_PTRACE,
			unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_OPEN, unix.SYS_PIDFD_SEND_SIGNAL),
		DenyWhen([]Cond{Between(0, 0, own-1)}, Signalling...),
		DenyWhen([]Cond{Between(0, own+1, ^uint32(0))}, Signalling...))
}

// Code binds the code alone. The guest's threads have the ids from first to
// last, and it tells calls apart by the rlimit named tag.
func Code(first, last, tag uint32) []Rule {
	const ioprioUser = 3
	guest := func(arg int) []Cond { return []Cond{Between(arg, first, last)} }
	return slices.Concat(
		// A filter cannot read the flags that clone3 takes.
		Answer(unix.ENOSYS, nil, unix.SYS_CLONE3),
		DenyWhen(guest(0), Signalling...),
		DenyWhen(guest(0), unix.SYS_PIDFD_OPEN, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV),
		DenyWhen(guest(0), Scheduling...),
		DenyWhen(guest(1), unix.SYS_PTRACE, unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET),
		DenyWhen([]Cond{Is(0, unix.PRIO_USER)}, unix.SYS_SETPRIORITY),
		DenyWhen([]Cond{Is(0, ioprioUser)}, unix.SYS_IOPRIO_SET),
		setsLimit(NotZero(0)),
		FixLimit(tag),
	)
}

// ShieldLeader is for a guest that leads its process group and lacks PID 1's
// immunity. It denies the signals that could reach it without naming its id.
func ShieldLeader(guest uint32) []Rule {
	const everyone = ^uint32(0) // -1
	return slices.Concat(
		Answer(unix.ENOSYS, nil, unix.SYS_PIDFD_SEND_SIGNAL),
		DenyWhen([]Cond{Is(0, everyone)}, unix.SYS_KILL),
		DenyWhen([]Cond{Is(0, -guest)}, unix.SYS_KILL),
		// A descriptor can signal whoever is made its owner. The guest ignores all but these two.
		DenyWhen([]Cond{Is(1, unix.F_SETSIG), Is(2, uint32(unix.SIGKILL))}, unix.SYS_FCNTL),
		DenyWhen([]Cond{Is(1, unix.F_SETSIG), Is(2, uint32(unix.SIGSTOP))}, unix.SYS_FCNTL))
}

// FixLimit denies every change to an rlimit.
func FixLimit(resource uint32) []Rule {
	return append(setsLimit(Is(1, resource)), DenyWhen([]Cond{Is(0, resource)}, unix.SYS_SETRLIMIT)...)
}

// setsLimit denies prlimit when c holds. It sets a limit only if its third argument is not nil.
func setsLimit(c Cond) []Rule {
	return slices.Concat(
		DenyWhen([]Cond{c, NotZero(2)}, unix.SYS_PRLIMIT64),
		DenyWhen([]Cond{c, NotZero(2).upper()}, unix.SYS_PRLIMIT64))
}

// SkipEmptyWrites has a write of no bytes succeed without reaching the kernel.
func SkipEmptyWrites() []Rule {
	return []Rule{{Call: unix.SYS_WRITE, When: []Cond{Is(2, 0), Is(2, 0).upper()}}}
}
