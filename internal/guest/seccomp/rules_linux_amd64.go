package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

const auditArch = unix.AUDIT_ARCH_X86_64

// OldOpen lists the calls whose second argument is open's flags.
var OldOpen = []uint32{unix.SYS_OPEN}

// oldChmod lists the calls that take a path and then a mode.
var oldChmod = []uint32{unix.SYS_CHMOD}

func archRules() []Rule {
	return slices.Concat(
		Deny(unix.SYS_IOPL, unix.SYS_IOPERM, unix.SYS_USELIB, unix.SYS_USTAT, unix.SYS_SYSFS, unix.SYS__SYSCTL),
		DenyWhen([]Cond{AnyBit(1, setID)}, unix.SYS_CREAT, unix.SYS_MKNOD),
		DenyWhen([]Cond{AnyBit(1, creates), AnyBit(2, setID)}, unix.SYS_OPEN),
	)
}
