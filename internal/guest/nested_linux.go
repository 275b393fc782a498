package guest

import (
	"errors"
	"math"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/seccomp"
	"github.com/sable/sable/internal/wire"
)

// What a guest must know when it runs inside a sandbox that is not of its own making.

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

// queuesFixed reports whether the limit on message queues cannot be set, as on
// gVisor and beneath the filter of another guest, whose tag it is.
var queuesFixed = sync.OnceValue(func() bool { return isFixed(unix.RLIMIT_MSGQUEUE) })

func isFixed(resource int) bool {
	var limit unix.Rlimit
	return unix.Getrlimit(resource, &limit) == nil && errors.Is(unix.Setrlimit(resource, &limit), unix.EPERM)
}

// otherThreads counts those of the code's user that are not the code's.
func otherThreads(config *wire.Config) int {
	threads := len(numbersIn("/proc/self/task"))
	for _, pid := range config.Neighbours {
		threads += len(numbersIn("/proc/" + strconv.Itoa(pid) + "/task"))
	}
	return threads
}
