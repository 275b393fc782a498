package agent

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// MayReach says whether id, as kill takes it, names a process, thread or group of
// the code's. It returns 0, EPERM or ESRCH.
func MayReach(id int) unix.Errno {
	self := os.Getpid()
	if id < 0 {
		// A group lies within one session, and each command has its own.
		ps := &procs{self: self}
		if slices.ContainsFunc(ps.list(), func(info procInfo) bool { group, _ := unix.Getpgid(info.pid); return group == -id }) {
			return 0
		}
		return unix.ESRCH
	}
	// An ancestor that ends during the walk passes its children to the guest.
	for range 3 {
		info, ok := readStat(id)
		if !ok {
			return unix.ESRCH
		}
		for ; ok; info, ok = readStat(info.parent) {
			if info.parent == self {
				return 0
			}
		}
	}
	return unix.EPERM
}
