package guest

import (
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/seccomp"
)

// BeneathInit returns the options for a guest that is the only child of PID 1,
// and leads a session. It lacks PID 1's immunity, so the code is denied the
// signals that name no single process.
func BeneathInit() Options {
	self := uint32(os.Getpid())
	options := Options{Sealed: true, Rules: slices.Concat(
		seccomp.DenyWhen([]seccomp.Cond{seccomp.Between(0, 1, self)},
			unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO, unix.SYS_PIDFD_OPEN),
		seccomp.DenyWhen([]seccomp.Cond{seccomp.Is(0, math.MaxUint32)}, unix.SYS_KILL),
		seccomp.DenyWhen([]seccomp.Cond{seccomp.Is(0, -self)}, unix.SYS_KILL),
		[]seccomp.Rule{{Call: unix.SYS_PIDFD_SEND_SIGNAL, Errno: unix.ENOSYS}},
	)}
	if onGVisor() { // it counts a user's threads across namespaces
		options.rootThreads = -len(numbersIn("/proc/1/task"))
	}
	return options
}
