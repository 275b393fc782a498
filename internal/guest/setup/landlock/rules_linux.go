package landlock

import (
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/seccomp"
)

type conds = []seccomp.Cond

const (
	ioprioGroup = 2
	fioSetOwn   = 0x8901
)

// Rules deny the code what namespaces would hide, and Landlock does not.
func (c *Config) Rules() []seccomp.Rule {
	// Only a pair of stream or packet sockets has no way to name another peer.
	// SOCK_RAW, which a Unix socket takes for SOCK_DGRAM, has this bit too.
	const datagram = unix.SOCK_DGRAM
	var rules []seccomp.Rule
	if !c.Disposable {
		rules = slices.Concat(
			seccomp.Deny(unix.SYS_SOCKET, unix.SYS_CONNECT, unix.SYS_BIND),
			seccomp.DenyWhen(conds{seccomp.AnyBit(1, datagram)}, unix.SYS_SOCKETPAIR))
	}
	if c.ABI > 0 && c.ABI < abiTruncate {
		truncates := func(flags int) conds {
			return conds{seccomp.AnyBit(flags, unix.O_TRUNC), seccomp.NoBit(flags, unix.O_ACCMODE)}
		}
		// The fourth access mode opens for neither reading nor writing.
		neither := func(flags int) conds {
			return conds{seccomp.AnyBit(flags, unix.O_WRONLY), seccomp.AnyBit(flags, unix.O_RDWR)}
		}
		rules = slices.Concat(rules, seccomp.Deny(unix.SYS_TRUNCATE),
			seccomp.DenyWhen(truncates(2), unix.SYS_OPENAT), seccomp.DenyWhen(truncates(1), seccomp.OldOpen...),
			seccomp.DenyWhen(neither(2), unix.SYS_OPENAT), seccomp.DenyWhen(neither(1), seccomp.OldOpen...))
	}
	if c.Root != nil {
		return rules
	}
	if !c.Disposable {
		// The user's other programs share these objects. A watch would tell the names in any folder.
		rules = append(rules, seccomp.Deny(unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP,
			unix.SYS_SEMCTL, unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK,
			unix.SYS_INOTIFY_ADD_WATCH)...)
		rules = append(rules, seccomp.NoSetGroupID()...) // Landlock does not govern a file's mode
	}
	return slices.Concat(rules,
		// Ways to signal or slow a process that name no single id.
		seccomp.ShieldLeader(uint32(os.Getpid())),
		seccomp.DenyWhen(conds{seccomp.Is(1, unix.F_SETOWN)}, unix.SYS_FCNTL),
		seccomp.DenyWhen(conds{seccomp.Is(1, unix.F_SETOWN_EX)}, unix.SYS_FCNTL),
		seccomp.DenyWhen(conds{seccomp.Between(1, fioSetOwn, unix.SIOCSPGRP)}, unix.SYS_IOCTL),
		seccomp.DenyWhen(conds{seccomp.Is(0, unix.PRIO_PGRP), seccomp.NotZero(1)}, unix.SYS_SETPRIORITY),
		seccomp.DenyWhen(conds{seccomp.Is(0, ioprioGroup), seccomp.NotZero(1)}, unix.SYS_IOPRIO_SET))
}

// askRules have the guest judge each call that acts on another process by its id.
func askRules(abi int, guest uint32) []seccomp.Rule {
	rules := slices.Concat(
		seccomp.Answer(seccomp.Ask, conds{seccomp.NotZero(0)}, seccomp.Scheduling...),
		seccomp.Answer(seccomp.Ask, conds{seccomp.NotZero(1)}, unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET))
	if abi >= abiScopes {
		return rules
	}
	// The guest's main thread has this filter too, and Go's runtime signals its own
	// threads while all goroutines are stopped. The code's other filter denies that id.
	return slices.Concat(rules,
		seccomp.Answer(seccomp.Ask, conds{seccomp.Between(0, 1, guest-1)}, seccomp.Signalling...),
		seccomp.Answer(seccomp.Ask, conds{seccomp.Between(0, guest+1, math.MaxUint32)}, seccomp.Signalling...))
}

// unaskedRules take the place of askRules where the guest cannot judge. They deny each call on the ids up to newest.
func unaskedRules(abi int, guest, newest uint32) []seccomp.Rule {
	rules := slices.Concat(
		seccomp.DenyWhen(conds{seccomp.Between(0, 1, newest)}, seccomp.Scheduling...),
		seccomp.DenyWhen(conds{seccomp.Between(1, 1, newest)}, unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET))
	if abi >= abiScopes {
		return rules
	}
	for _, ids := range [][2]uint32{{1, guest - 1}, {guest + 1, newest}, {-newest, math.MaxUint32}} {
		rules = append(rules, seccomp.DenyWhen(conds{seccomp.Between(0, ids[0], ids[1])}, seccomp.Signalling...)...)
	}
	return rules
}

// targetArgument says which argument of a call in askRules is the process.
func targetArgument(call uint32) int {
	if call == unix.SYS_SETPRIORITY || call == unix.SYS_IOPRIO_SET {
		return 1
	}
	return 0
}
