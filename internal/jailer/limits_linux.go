package jailer

import (
	"math"

	"github.com/sable/sable/internal/jail"
)

// HoldLimits has a launched guest hold the limits that no cgroup does, and returns
// the way into the code's cgroup, if there is one. counted says that the kernel
// counts the sandbox's processes apart from the user's others.
func (in *Instance) HoldLimits(join []int, counted bool) *jail.Cgroup {
	duties, why := &in.Facts.Duties, in.Group.Why
	if duties.WatchMemory = !in.Group.Memory; duties.WatchMemory {
		in.Facts.Weaken("memory", "watchdog", why+", so memory is polled and the kernel's own use is not counted", false)
	}
	duties.WatchPids = !in.Group.Pids
	if duties.LimitPids = duties.WatchPids && counted; duties.LimitPids {
		in.Facts.Weaken("pids", "rlimit", why+", so a refused fork may go unreported", true)
	} else if duties.GatePids = duties.WatchPids; duties.GatePids {
		in.Facts.Weaken("pids", "watchdog", why+", so processes are polled, and a burst of forks can pass the limit before they are refused", true)
	}
	if !in.Group.CPU {
		duties.Cores = int(math.Ceil(in.Plan.CPUs))
		in.Facts.Weaken("cpus", "affinity", why+", so the code is pinned to whole cores", true)
	}
	if len(join) == 0 && in.Group.Dir == "" {
		return nil
	}
	return &jail.Cgroup{Join: join, Dir: in.Group.Dir, Counters: in.Group.Counters}
}
