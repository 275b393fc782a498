package sudo

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// raise signals this process, or its group if pid is 0, as if it had no handler. Go's would print a trace, or do nothing.
func raise(pid int, signal unix.Signal) {
	var usual, gos [4]uintptr
	swap := func(to, from *[4]uintptr) { // SIGKILL refuses, and needs none
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(to)), uintptr(unsafe.Pointer(from)), 8, 0, 0)
	}
	swap(&usual, &gos)
	_ = unix.Kill(pid, signal)
	swap(&gos, nil)
}
