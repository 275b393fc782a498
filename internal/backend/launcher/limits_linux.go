package launcher

import (
	"cmp"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol/setup"
)

// PassCounters passes the cgroup's counter files to the guest as descriptors, since it may be unable to open them by path.
// Call it before Launch. A systemd scope does not exist until then, but the guest can open those files itself.
func (in *Instance) PassCounters() {
	in.counters = in.Group.Counters
	c := &in.counters
	for _, counter := range []*string{&c.OOM, &c.Pids, &c.CPU, &c.Peak, &c.Failures, &c.Memory} {
		fd, err := unix.Open(*counter, unix.O_PATH|unix.O_CLOEXEC, 0)
		*counter = ""
		if err == nil { // a kernel need not have them all
			*counter = "/proc/self/fd/" + strconv.Itoa(in.Pass(os.NewFile(uintptr(fd), "counter")))
		}
	}
}

// HoldLimits has the guest enforce each limit that no cgroup does, and reports it as weakened. It returns how the code joins
// its cgroup, or nil if it has none. counted says that RLIMIT_NPROC counts the sandbox's processes apart from the user's
// others.
func (in *Instance) HoldLimits(join []int, counted bool) *setup.Cgroup {
	guestConfig, why := &in.Details.BackendConfig, in.Group.Why
	guestConfig.WatchMemory = !in.Group.Memory
	if guestConfig.WatchMemory {
		in.Details.Weaken("memory", "watchdog", why+", so memory is polled and the kernel's own use is not counted", false)
	}
	guestConfig.WatchPids = !in.Group.Pids
	guestConfig.LimitPids, guestConfig.GatePids = !in.Group.Pids && counted, !in.Group.Pids && !counted
	if guestConfig.LimitPids && in.User.IDs > 1 {
		guestConfig.GatePids = true
		in.Details.Weaken("pids", "rlimit", why+", so the limit holds for each user, and their sum is polled", false)
	} else if guestConfig.LimitPids {
		in.Details.Weaken("pids", "rlimit", why+", so a refused fork may go unreported", true)
	} else if guestConfig.GatePids {
		in.Details.Weaken("pids", "watchdog", why+", so processes are polled, and a burst of forks can pass the limit before they are refused", true)
	}
	if !in.Group.CPU {
		guestConfig.Cores = int(math.Ceil(in.Plan.CPUs))
		in.Details.Weaken("cpus", "affinity", why+", so the code is pinned to whole cores", true)
	}
	if len(join) == 0 && in.Group.Dir == "" {
		return nil
	}
	return &setup.Cgroup{Join: join, Dir: in.Group.Dir, Counters: cmp.Or(in.counters, in.Group.Counters)}
}
