package agent

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/protocol"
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
	if OnGVisor() { // it counts a user's threads across namespaces
		options.rootThreads = -len(numbersIn("/proc/1/task"))
	}
	return options
}

// queuesFixed reports whether RLIMIT_MSGQUEUE cannot be set. That is so on gVisor, and inside another Sable sandbox, whose
// guest uses it as its tag.
var queuesFixed = sync.OnceValue(func() bool { return isFixed(unix.RLIMIT_MSGQUEUE) })

func isFixed(resource int) bool {
	var limit unix.Rlimit
	return unix.Getrlimit(resource, &limit) == nil && errors.Is(unix.Setrlimit(resource, &limit), unix.EPERM)
}

// otherThreads counts the threads that run as the code's user but are not the code's.
func otherThreads(config *protocol.Config) int {
	threads := len(numbersIn("/proc/self/task"))
	for _, pid := range config.Neighbours {
		threads += len(numbersIn("/proc/" + strconv.Itoa(pid) + "/task"))
	}
	return threads
}
