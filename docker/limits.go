package docker

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/moby/moby/api/types/container"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

// A daemon's /info is no guide to the limits that it can set: on cgroup v2, Podman
// denies some that it can set, and claims others that it cannot. So Sable asks
// for all of them, finds out which the container got, and has the guest hold the rest.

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
	// largestPage bounds how far the kernel rounds a memory limit down.
	largestPage = 64 << 10
)

// limitSet is a set of the limits of a container's cgroup.
type limitSet struct{ memory, swap, pids, cpus bool }

var allLimits = limitSet{memory: true, swap: true, pids: true, cpus: true}

// ownKernel reports whether the runtime puts another kernel between the guest and the cgroup.
func (l *layout) ownKernel() bool { return l.level != sable.LevelContainer }

// resources returns the values of the limits in a set, and the limit on open files.
func (l *layout) resources(set limitSet) (r container.Resources) {
	files := int64(max(l.plan.OpenFiles, spareFiles))
	r.Ulimits = []*container.Ulimit{{Name: "nofile", Soft: files, Hard: files}}
	if set.memory {
		r.Memory = l.plan.Memory + protocol.GuestMemory
	}
	if set.swap {
		r.MemorySwap = r.Memory // it counts both, so this leaves none for swap
	}
	switch {
	case !set.pids:
	case l.ownKernel(): // the cgroup counts the runtime's threads
		r.PidsLimit = new(int64(hostTasks*l.plan.Pids + protocol.GuestPids))
	default:
		r.PidsLimit = new(int64(l.plan.Pids + guestThreads))
	}
	if set.cpus {
		r.CPUPeriod, r.CPUQuota = cpuPeriod, int64(math.Round(l.plan.CPUs*cpuPeriod))
	}
	return r
}

// limit asks for all the cgroup's limits. Docker drops those that it cannot set.
func (l *layout) limit() {
	l.host.Resources = l.resources(allLimits)
	if !l.ownKernel() {
		l.survey.Threads = guestThreads
	}
}

// fewerLimits returns what to ask of Podman, in turn, after a container with all
// the limits did not start. Its runtime fails on a controller that it may not use.
func (d *daemon) fewerLimits(ctx context.Context) (sets []limitSet) {
	if controllers, err := d.podmanControllers(ctx); err == nil {
		has := func(name string) bool { return slices.Contains(controllers, name) }
		sets = append(sets, limitSet{memory: has("memory"), swap: has("memory"), pids: has("pids"), cpus: has("cpu")})
	}
	if d.hasSecurity("rootless") { // the list is for the service's own cgroup, beneath which it may be unable to make any
		sets = append(sets, limitSet{})
	}
	return sets
}

// held returns the limits that the container has. seen is its cgroup as the guest
// found it, and recorded is what the daemon kept of the request.
func (l *layout) held(seen protocol.Cgroup, recorded container.Resources) (set limitSet) {
	want := l.resources(allLimits)
	if l.ownKernel() {
		// The guest cannot see the cgroup. A rootless Podman keeps limits on record even when it makes none,
		// and so does a daemon whose runtime is told to ignore them.
		if l.daemon.podman && l.daemon.hasSecurity("rootless") || l.daemon.ignoresCgroups(l.runtime) {
			return set
		}
		seen = protocol.Cgroup{
			Memory: recorded.Memory, NoSwap: recorded.MemorySwap == recorded.Memory,
			Pids: *cmp.Or(recorded.PidsLimit, new(int64)), CPUQuota: recorded.CPUQuota, CPUPeriod: recorded.CPUPeriod,
		}
	}
	// Any other value is that of a cgroup that the container shares with something else.
	set.memory = want.Memory-largestPage < seen.Memory && seen.Memory <= want.Memory
	set.swap = set.memory && seen.NoSwap
	set.pids = seen.Pids == *want.PidsLimit
	// systemd rounds a quota up to a whole percent.
	set.cpus = seen.CPUPeriod == cpuPeriod && want.CPUQuota <= seen.CPUQuota && seen.CPUQuota < want.CPUQuota+cpuPeriod/100
	return set
}

// assignGuestLimits has the guest hold what the cgroup does not, and reports it. Guest
// and code share the cgroup, so the guest always holds the code's memory.
func (l *layout) assignGuestLimits(ctx context.Context, held limitSet, counters protocol.Counters) {
	guestConfig := &l.info.BackendConfig
	guestConfig.WatchMemory = true
	switch {
	case !held.memory:
		l.info.Weaken("memory", "watchdog", "the daemon set no memory limit that Sable can confirm, so memory is polled and the kernel's own use is not counted", false)
	case !held.swap:
		l.info.Weaken("memory", "watchdog", "memory is polled beneath a kernel limit that does not count swap, which the daemon cannot limit", false)
	default:
		l.info.Weaken("memory", "watchdog", fmt.Sprintf("the code shares a cgroup with the guest, so its memory is polled beneath a kernel limit that is %d MiB higher", protocol.GuestMemory>>20), true)
	}

	switch {
	case l.plan.WritableRoot && (l.ownKernel() || !held.pids):
		l.info.PollPids()
	case l.ownKernel(): // which has no other user of this id
		guestConfig.LimitPids, guestConfig.WatchPids = true, true
		l.info.Weaken("pids", "rlimit", "the runtime's kernel holds the limit for the user, so a refused fork may go unreported", true)
	case !held.pids:
		guestConfig.LimitPids, guestConfig.WatchPids = true, true
		l.info.Weaken("pids", "rlimit", "the daemon set no limit on processes, so other processes of the same user count toward the limit", true)
	}

	switch {
	case held.cpus && l.level == sable.LevelUserKernel:
		guestConfig.CPUQuota = l.plan.CPUs
	case held.cpus:
	case l.level == sable.LevelUserKernel: // gVisor only pretends to pin a process
		l.info.Weaken("cpus", "nothing", "runsc has no CPU quota that Sable can confirm, so the code may use every core; "+
			errdefs.SpellingOf(ctx).Text("let it use cgroups, or choose {Backend} gvisor"), false)
	default:
		guestConfig.Cores = int(math.Ceil(l.plan.CPUs))
		l.info.Weaken("cpus", "affinity", "the daemon set no CPU quota that Sable can confirm, so the code is pinned to whole cores", true)
	}
	if held.memory && !l.ownKernel() {
		guestConfig.Counters = counters
	}
}
