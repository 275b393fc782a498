package agent

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol/setup"
)

// child is everything that a new process does between fork and exec.
//
// os/exec has no place for the steps that must come before the code's first
// instruction (joining a v1 cgroup, rlimits, the code's own filter), and a
// helper program would add a second start of the Go runtime to every command.
type child struct {
	path       *byte
	argv, envp []*byte
	shellArgv  []*byte // for a file that is not an executable format, as execvp does
	dir        int
	files      []int // become descriptors 0, 1, 2 and perhaps 3 and 4
	terminal   bool
	rlimits    []rlimit
	cores      *unix.CPUSet
	cgroup     *Cgroup
	privileged bool
	idMaps     []procWrite // if any, it gets a user namespace
	ids        *ids        // nil unless the guest is root
	filter     *unix.SockFprog
	errors     int // a pipe for a childError

	// Memory for system calls; the child cannot allocate, and its stack cannot grow.
	clone   [11]uint64 // struct clone_args
	caps    [2]unix.CapUserData
	header  unix.CapUserHeader
	zeros   [4]uint64
	mask    [2]uint64
	self    [1]byte
	failure childError
}

// usualSlack is how many nanoseconds late Linux lets a timer fire.
const usualSlack = 50_000

// procWrite is text for a file in /proc.
type procWrite struct {
	path, text []byte // the path ends in NUL
	optional   bool
}

type rlimit struct {
	resource uintptr
	value    unix.Rlimit
}

// childError is what a child reports if it cannot exec.
type childError struct {
	step, errno uint32
}

const (
	stepCgroup = iota
	stepUser
	stepIDs
	stepCapabilities
	stepSession
	stepFiles
	stepDir
	stepLimits
	stepFilter
	stepExec
)

var stepNames = [...]string{
	"joining its cgroup", "making its user namespace", "changing its user", "dropping capabilities", "starting its session", "setting up its descriptors",
	"entering its working directory", "setting its limits", "installing its seccomp filter", "executing it",
}

// start forks and returns the child's id. The caller is locked to its thread.
func (c *child) start() (int, error) {
	c.self[0], c.header.Version, c.mask[0] = '0', unix.LINUX_CAPABILITY_VERSION_3, ^uint64(0)
	if c.cgroup != nil && c.cgroup.Into != 0 {
		c.clone[0], c.clone[4], c.clone[10] = unix.CLONE_INTO_CGROUP, uint64(unix.SIGCHLD), uint64(c.cgroup.Into)
	}
	pid, errno := c.fork()
	if errno != 0 {
		return 0, errno
	}
	return int(pid), nil
}

// fork blocks signals around the fork, because the child must never enter the
// Go runtime: it has one thread, and copies of locks that others held.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (c *child) fork() (pid uintptr, errno syscall.Errno) {
	_ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&c.mask[0])), uintptr(unsafe.Pointer(&c.mask[1])), 8)
	if c.clone[0] != 0 {
		pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE3, uintptr(unsafe.Pointer(&c.clone)), unsafe.Sizeof(c.clone), 0, 0, 0, 0)
	} else {
		pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	}
	if errno == 0 && pid == 0 {
		step, errno := c.exec()
		c.failure = childError{step, uint32(errno)}
		_ = raw(unix.SYS_WRITE, uintptr(c.errors), uintptr(unsafe.Pointer(&c.failure)), unsafe.Sizeof(c.failure), 0)
		_ = raw(unix.SYS_EXIT_GROUP, 127, 0, 0, 0)
	}
	_ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&c.mask[1])), 0, 8)
	return pid, errno
}

// exec runs in the child, and returns only on failure.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (c *child) exec() (step uint32, errno syscall.Errno) {
	if c.cgroup != nil {
		// A thread that moves itself does not wait for the kernel's global lock.
		for _, tasks := range c.cgroup.Join {
			if errno = raw(unix.SYS_WRITE, uintptr(tasks), uintptr(unsafe.Pointer(&c.self)), 1, 0); errno != 0 {
				return stepCgroup, errno
			}
		}
	}
	if c.privileged {
		c.caps[0].Effective = 1 << unix.CAP_SYS_ADMIN
		if c.ids != nil {
			c.caps[0].Effective |= setup.RootCapabilities
		}
		c.caps[0].Permitted = c.caps[0].Effective
		_ = raw(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&c.header)), uintptr(unsafe.Pointer(&c.caps)), 0, 0)
		if errno = raw(unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP, 0, 0, 0); errno != 0 {
			return stepCgroup, errno
		}
		_ = raw(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, usualSlack, 0, 0) // the guest's may be larger
	}
	if len(c.idMaps) > 0 {
		if errno = raw(unix.SYS_UNSHARE, unix.CLONE_NEWUSER, 0, 0, 0); errno != 0 {
			return stepUser, errno
		}
		for i := range c.idMaps {
			w := &c.idMaps[i]
			// The path is absolute, and exec closes the file.
			fd, _, errno := syscall.RawSyscall6(unix.SYS_OPENAT, 0, uintptr(unsafe.Pointer(unsafe.SliceData(w.path))), unix.O_WRONLY|unix.O_CLOEXEC, 0, 0, 0)
			if errno == 0 {
				errno = raw(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(unsafe.SliceData(w.text))), uintptr(len(w.text)), 0)
			}
			if errno != 0 && !w.optional {
				return stepUser, errno
			}
		}
		// The namespace came with a full bounding set.
		for capability := uintptr(0); errno == 0; capability++ {
			errno = raw(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability, 0, 0)
		}
	}
	c.caps[0].Effective, c.caps[0].Permitted = 0, 0
	entered := false
	if ids := c.ids; ids != nil {
		// As in Docker, a user may start in a folder that only root can enter.
		entered = raw(unix.SYS_FCHDIR, uintptr(c.dir), 0, 0, 0) == 0
		if !ids.fixed {
			errno = raw(unix.SYS_SETGROUPS, uintptr(len(ids.groups)), uintptr(unsafe.Pointer(unsafe.SliceData(ids.groups))), 0, 0)
			if errno == 0 {
				errno = raw(unix.SYS_SETRESGID, ids.gid, ids.gid, ids.gid, 0)
			}
			if errno == 0 {
				errno = raw(unix.SYS_SETRESUID, ids.uid, ids.uid, ids.uid, 0)
			}
			if errno != 0 {
				return stepIDs, errno
			}
			_ = raw(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0, 0, 0) // as in setEffective; until exec it has the guest's descriptors
		}
		c.caps[0].Effective, c.caps[0].Permitted = ids.capabilities, ids.capabilities
	}
	if errno = raw(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&c.header)), uintptr(unsafe.Pointer(&c.caps)), 0, 0); errno != 0 {
		return stepCapabilities, errno
	}
	if errno = raw(unix.SYS_SETSID, 0, 0, 0, 0); errno != 0 {
		return stepSession, errno
	}
	for to, from := range c.files {
		if errno = raw(unix.SYS_DUP3, uintptr(from), uintptr(to), 0, 0); errno != 0 {
			return stepFiles, errno
		}
	}
	if c.terminal {
		if errno = raw(unix.SYS_IOCTL, 0, unix.TIOCSCTTY, 0, 0); errno != 0 {
			return stepSession, errno
		}
	}
	if errno = raw(unix.SYS_FCHDIR, uintptr(c.dir), 0, 0, 0); errno != 0 && !entered {
		return stepDir, errno
	}
	for i := range c.rlimits {
		if errno = raw(unix.SYS_PRLIMIT64, 0, c.rlimits[i].resource, uintptr(unsafe.Pointer(&c.rlimits[i].value)), 0); errno != 0 {
			return stepLimits, errno
		}
	}
	if c.cores != nil {
		if errno = raw(unix.SYS_SCHED_SETAFFINITY, 0, unsafe.Sizeof(*c.cores), uintptr(unsafe.Pointer(c.cores)), 0); errno != 0 {
			return stepLimits, errno
		}
	}
	for signal := uintptr(1); signal <= lastSignal; signal++ {
		_ = raw(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&c.zeros)), 0, 8) // SIG_DFL; SIGKILL and SIGSTOP refuse
	}
	_ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&c.zeros)), 0, 8)
	if errno = raw(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(c.filter)), 0); errno != 0 {
		return stepFilter, errno
	}
	envp := uintptr(unsafe.Pointer(unsafe.SliceData(c.envp)))
	errno = raw(unix.SYS_EXECVE, uintptr(unsafe.Pointer(c.path)), uintptr(unsafe.Pointer(unsafe.SliceData(c.argv))), envp, 0)
	if errno == unix.ENOEXEC && len(c.shellArgv) > 0 {
		_ = raw(unix.SYS_EXECVE, uintptr(unsafe.Pointer(c.shellArgv[0])), uintptr(unsafe.Pointer(unsafe.SliceData(c.shellArgv))), envp, 0)
	}
	return stepExec, errno
}

//go:nosplit
//go:norace
func raw(call, a, b, c, d uintptr) syscall.Errno {
	_, _, errno := syscall.RawSyscall6(call, a, b, c, d, 0, 0)
	return errno
}
