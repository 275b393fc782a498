package docker

import (
	"fmt"
	"math"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/engine"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const (
	// guestThreads is how many threads a guest makes before any code runs, where
	// the two share a limit on processes. It then needs no more, and the code
	// cannot have them.
	guestThreads = 32
	// hostTasks is how many of the host's tasks gVisor may use for each of the code's.
	hostTasks = 16
	// spareFiles are the guest's own descriptors.
	spareFiles = 16 << 10
	cpuPeriod  = 100_000 // microseconds
)

// limit sets the kernel's ceilings. Guest and code share them, so the guest
// holds the code's own limits beneath.
func (l *layout) limit() {
	plan, can, host, duties := l.plan, &l.daemon.info, &l.container.HostConfig, &l.info.Duties
	ownKernel := l.level != sable.LevelContainer
	files := max(plan.OpenFiles, spareFiles)
	host.Ulimits = []engine.Ulimit{{Name: "nofile", Soft: files, Hard: files}}

	duties.WatchMemory = true
	ceiling := plan.Memory + wall.GuestMemory
	if can.MemoryLimit {
		host.Memory = ceiling
	}
	switch {
	case !can.MemoryLimit:
		l.info.Weaken("memory", "watchdog", "the daemon has no memory cgroup, so memory is polled and the kernel's own use is not counted", false)
	case !can.SwapLimit:
		l.info.Weaken("memory", "watchdog", "memory is polled beneath a kernel limit that does not count swap, which the daemon cannot limit", false)
	default:
		host.MemorySwap = ceiling
		l.info.Weaken("memory", "watchdog", fmt.Sprintf("the code shares a cgroup with the guest, so its memory is polled beneath a kernel limit that is %d MiB higher", wall.GuestMemory>>20), true)
	}

	switch {
	case ownKernel:
		// The cgroup counts the runtime's threads, and its kernel has no other user of this id.
		duties.LimitPids, duties.WatchPids = true, true
		if can.PidsLimit {
			host.PidsLimit = hostTasks*plan.Pids + wall.GuestPids
		}
		l.info.Weaken("pids", "rlimit", "the runtime's kernel holds the limit for the user, so a refused fork may go unreported", true)
	case can.PidsLimit:
		host.PidsLimit, l.survey.Threads = plan.Pids+guestThreads, guestThreads
	default:
		duties.LimitPids, duties.WatchPids = true, true
		l.info.Weaken("pids", "rlimit", "the daemon has no pids cgroup, so other processes of the same user count toward the limit", true)
	}

	if can.CPUQuota {
		host.CPUPeriod, host.CPUQuota = cpuPeriod, int64(math.Round(plan.CPUs*cpuPeriod))
	} else {
		duties.Cores = int(math.Ceil(plan.CPUs))
		l.info.Weaken("cpus", "affinity", "the daemon has no cpu cgroup, so the code is pinned to whole cores", true)
	}

	const cgroup = "/sys/fs/cgroup/"
	switch {
	case ownKernel || !can.MemoryLimit:
	case can.CgroupVersion == "2":
		duties.Counters = wire.Counters{OOM: cgroup + "memory.events", Pids: cgroup + "pids.events", CPU: cgroup + "cpu.stat", Peak: cgroup + "memory.peak"}
	default:
		duties.Counters = wire.Counters{
			OOM: cgroup + "memory/memory.oom_control", Pids: cgroup + "pids/pids.events",
			CPU: cgroup + "cpuacct/cpuacct.usage", Peak: cgroup + "memory/memory.max_usage_in_bytes",
		}
	}
}
