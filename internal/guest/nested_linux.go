package guest

import (
	"errors"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/wire"
)

// What a guest must know when it runs inside a sandbox that is not of its own making.

// OnGVisor reports whether the kernel is gVisor's.
func OnGVisor() bool { return onGVisor() }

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
