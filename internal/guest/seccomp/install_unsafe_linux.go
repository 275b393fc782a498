package seccomp

import (
	"encoding/hex"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Program is a filter in the form that the kernel takes.
func Program(rules []Rule) *unix.SockFprog {
	filter := compile(rules)
	return &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
}

// Hex spells a filter's instructions for another program to install.
func Hex(rules []Rule) string {
	filter := compile(rules)
	return hex.EncodeToString(unsafe.Slice((*byte)(unsafe.Pointer(&filter[0])), len(filter)*unix.SizeofSockFilter))
}

// Install binds every thread of this process, and all that it starts, to the
// rules and to no_new_privs. The caller must be locked to its thread.
func Install(rules []Rule) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("setting no_new_privs: %w", err)
	}
	thread, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(Program(rules))))
	switch {
	case errno != 0:
		return fmt.Errorf("installing the seccomp filter: %w", errno)
	case thread != 0:
		return fmt.Errorf("installing the seccomp filter: thread %d has another", thread)
	}
	return nil
}

// Bind is Install for the calling thread alone, which must have no_new_privs.
func Bind(rules []Rule) error {
	if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(Program(rules)))); errno != 0 {
		return fmt.Errorf("installing the seccomp filter: %w", errno)
	}
	return nil
}
