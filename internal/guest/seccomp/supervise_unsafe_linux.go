package seccomp

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id          uint64
	pid, flags  uint32
	call, arch  uint32
	instruction uint64
	args        [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// Supervise binds the calling thread, and all that it starts, to the rules. judge
// answers those that Ask, with 0 to let the call go on. It may go only by the
// arguments' values: what they point to can change once it has looked.
func Supervise(rules []Rule, judge func(call uint32, args [6]uint64) unix.Errno) error {
	listener, err := Listen(rules, Interruptible)
	if err != nil {
		return fmt.Errorf("installing a supervised seccomp filter: %w", err)
	}
	go Observe(listener, func(call Held) bool {
		if errno := judge(call.Call, call.Args); errno != 0 {
			call.Return(0, errno)
		} else {
			call.Continue()
		}
		return true
	})
	return nil
}
