package seccomp

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// OldOpen lists the calls whose second argument is open's flags.
var OldOpen = []uint32{unix.SYS_OPEN}

// oldChmod lists the calls that take a path and then a mode.
var oldChmod = []uint32{unix.SYS_CHMOD}

// oldChown lists the calls that take a path, a user and a group.
var oldChown = []uint32{unix.SYS_CHOWN, unix.SYS_LCHOWN}

// oldCreate lists the calls that make a file, and take its path and then its mode.
var oldCreate = []uint32{unix.SYS_CREAT, unix.SYS_MKNOD}

func archRules() []Rule {
	return Deny(unix.SYS_IOPL, unix.SYS_IOPERM, unix.SYS_USELIB, unix.SYS_USTAT, unix.SYS_SYSFS, unix.SYS__SYSCTL)
}

// MakingNodes are the calls that can make a FIFO.
var MakingNodes = []uint32{unix.SYS_MKNOD, unix.SYS_MKNODAT}
