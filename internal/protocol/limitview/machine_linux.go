package limitview

import (
	"time"

	"golang.org/x/sys/unix"
)

// HidesCores reports whether this process may use more processors than the sandbox appears to have.
// If not, the kernel's own account of them is left as it is.
func (s Size) HidesCores() bool {
	var allowed unix.CPUSet
	return s.Cores() > 0 && unix.SchedGetaffinity(0, &allowed) == nil && allowed.Count() > s.Cores()
}

// BootTime is when this kernel started, in seconds since 1970.
func BootTime() int64 {
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &up) // every kernel has this clock
	return time.Now().Add(-time.Duration(up.Nano())).Unix()
}
