package agent

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// peekChild returns the id of a child that has exited, without reaping it.
func peekChild(options int) (int, error) {
	// unix.Siginfo does not expose the id, which follows three ints and padding.
	const pidOffset = 16
	var info unix.Siginfo
	err := unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOWAIT|options, nil)
	return int(*(*int32)(unsafe.Add(unsafe.Pointer(&info), pidOffset))), err
}
