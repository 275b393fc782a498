package enclose

import (
	"errors"
	"os"
	"reflect"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Only a process with one thread can enter a user namespace, and Go starts several before main. A child could be
// cloned into one, but the guest must stay PID 1, which the code cannot kill. So the other threads are made to exit.

// leave is the signal that ends a thread. Nothing else sends it to a process that has no terminal.
const leave = unix.SIGWINCH

// lastSteps holds all that the last thread needs, since it can neither allocate nor enter the Go runtime.
type lastSteps struct {
	flags, owner, helper, signal uintptr
	argv, envp                   []*byte
	messages                     [256]string // by errno

	exit, ignore, usual [4]uintptr // struct sigaction
	blocked, was        uint64
	header              unix.CapUserHeader
	capabilities        [2]unix.CapUserData
	pause               unix.Timespec
	status              uint32
}

// unshare executes argv as the root of new namespaces. The helper maps their ids once the descriptor signal is closed.
// It returns only an early error, and ends the process after any other.
func unshare(flags uintptr, owner, helper int, signal uintptr, argv []string) error {
	const onStack, hasRestorer, ignored = 0x0800_0000, 0x0400_0000, 1
	handler := reflect.ValueOf(exitThread).Pointer()
	s := &lastSteps{
		flags: flags, owner: uintptr(owner), helper: uintptr(helper), signal: signal,
		exit: [4]uintptr{handler, onStack | hasRestorer, handler}, ignore: [4]uintptr{ignored}, blocked: ^uint64(0),
		header: unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, pause: unix.Timespec{Nsec: 100_000},
	}
	for errno := range s.messages {
		s.messages[errno] = "sable-guest: cannot enter a user namespace: " + syscall.Errno(errno).Error() + "\n"
	}
	var errs [3]error
	s.argv, errs[0] = syscall.SlicePtrFromStrings(argv)
	s.envp, errs[1] = syscall.SlicePtrFromStrings(os.Environ())
	errs[2] = unix.Capget(&s.header, &s.capabilities[0])
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	s.run()
	runtime.KeepAlive(s)
	return nil
}

//go:nosplit
//go:norace
func exitThread() { _ = raw(unix.SYS_EXIT, 0, 0, 0, 0) }

//go:nosplit
//go:norace
//go:nocheckptr
func (s *lastSteps) run() {
	message := s.messages[uint8(s.exec())]
	_ = raw(unix.SYS_WRITE, 2, uintptr(unsafe.Pointer(unsafe.StringData(message))), uintptr(len(message)), 0)
	_ = raw(unix.SYS_EXIT_GROUP, 1, 0, 0, 0)
}

// exec returns only on failure.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *lastSteps) exec() (errno syscall.Errno) {
	const same, tries = ^uintptr(0), 100_000
	_ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&s.blocked)), uintptr(unsafe.Pointer(&s.was)), 8)
	_ = raw(unix.SYS_RT_SIGACTION, uintptr(leave), uintptr(unsafe.Pointer(&s.exit)), 0, 8)
	// The effective user becomes the namespace's owner. That change clears the effective capabilities.
	if errno = raw(unix.SYS_SETRESUID, same, s.owner, same, 0); errno != 0 {
		return errno
	}
	if errno = raw(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&s.header)), uintptr(unsafe.Pointer(&s.capabilities)), 0, 0); errno != 0 {
		return errno
	}
	self, _, _ := syscall.RawSyscall6(unix.SYS_GETPID, 0, 0, 0, 0, 0, 0)
	errno = unix.EINVAL // as long as there is another thread
	for try := 0; try < tries && errno == unix.EINVAL; try++ {
		_ = raw(unix.SYS_KILL, self, uintptr(leave), 0, 0)
		_ = raw(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&s.pause)), 0, 0, 0)
		errno = raw(unix.SYS_UNSHARE, s.flags, 0, 0, 0)
	}
	if errno != 0 {
		return errno
	}
	_ = raw(unix.SYS_CLOSE, s.signal, 0, 0, 0)
	if errno = raw(unix.SYS_WAIT4, s.helper, uintptr(unsafe.Pointer(&s.status)), 0, 0); errno != 0 {
		return errno
	}
	if s.status != 0 { // it has said why
		return unix.EPERM
	}
	if errno = raw(unix.SYS_SETGROUPS, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	if errno = raw(unix.SYS_SETRESGID, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	if errno = raw(unix.SYS_SETRESUID, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	// Go's handlers must not run now. To ignore a signal drops one that is pending.
	_ = raw(unix.SYS_RT_SIGACTION, uintptr(leave), uintptr(unsafe.Pointer(&s.ignore)), 0, 8)
	_ = raw(unix.SYS_RT_SIGACTION, uintptr(unix.SIGURG), uintptr(unsafe.Pointer(&s.ignore)), 0, 8)
	_ = raw(unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), uintptr(unsafe.Pointer(&s.usual)), 0, 8)
	_ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&s.was)), 0, 8)
	return raw(unix.SYS_EXECVE, uintptr(unsafe.Pointer(s.argv[0])), uintptr(unsafe.Pointer(unsafe.SliceData(s.argv))), uintptr(unsafe.Pointer(unsafe.SliceData(s.envp))), 0)
}

//go:nosplit
//go:norace
func raw(call, a, b, c, d uintptr) syscall.Errno {
	_, _, errno := syscall.RawSyscall6(call, a, b, c, d, 0, 0)
	return errno
}
