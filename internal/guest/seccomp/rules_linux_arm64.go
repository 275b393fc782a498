package seccomp

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// OldOpen lists the calls whose second argument is open's flags.
var OldOpen []uint32

// oldChmod lists the calls that take a path and then a mode.
var oldChmod []uint32

// oldChown lists the calls that take a path, a user and a group.
var oldChown []uint32

// oldCreate lists the calls that make a file, and take its path and then its mode.
var oldCreate []uint32

func archRules() []Rule { return nil }

// MakingNodes are the calls that can make a FIFO.
var MakingNodes = []uint32{unix.SYS_MKNODAT}
