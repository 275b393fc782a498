package guest

import (
	"errors"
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
// and leads a session. The code may signal neither of the two.
func BeneathInit() Options {
	self := uint32(os.Getpid())
	both := []seccomp.Cond{seccomp.Between(0, 1, self)}
	options := Options{Sealed: true, Rules: slices.Concat(
		seccomp.DenyWhen(both, seccomp.Signalling...),
		seccomp.DenyWhen(both, unix.SYS_PIDFD_OPEN),
		seccomp.ShieldLeader(self),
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
