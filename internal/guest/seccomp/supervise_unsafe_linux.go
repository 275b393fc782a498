package seccomp

import (
	"fmt"
	"os"
	"unsafe"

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
	fd, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(Program(rules))))
	if errno != 0 {
		return fmt.Errorf("installing a supervised seccomp filter: %w", errno)
	}
	listener := os.NewFile(fd, "seccomp")
	go func() {
		defer listener.Close() // the calls then fail
		for {
			var n notification
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n))); errno == unix.EINTR || errno == unix.ENOENT {
				continue
			} else if errno != 0 {
				return
			}
			r := response{id: n.id, errno: -int32(judge(n.call, n.args))}
			if r.errno == 0 {
				r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
			}
			for errno := unix.EINTR; errno == unix.EINTR; { // it fails if the caller has gone
				_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&r)))
			}
		}
	}()
	return nil
}
