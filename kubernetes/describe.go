package kubernetes

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/pod"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// describe gives the guest the limits that a pod's spec cannot hold for the code alone.
func (in *instance) describe(plan *wall.Plan, d *design, report *pod.Report) {
	in.info = wall.Info{
		Level: string(d.class.level), Env: report.Env, Workspace: wall.Workspace, Home: wall.Home, Elsewhere: true, ShelfLife: shelfLife,
		ImageID: in.now().Container(sandbox).ImageID,
		Duties:  wire.Duties{Runtime: wall.Runtime, Counters: report.Counters, WatchMemory: true, LimitPids: true, WatchPids: true},
	}
	if report.NoNamespace != "" {
		in.info.Weaken("network", "policy", "the pod allows no network namespace ("+inert.Line(report.NoNamespace, 100)+
			"), so a NetworkPolicy holds the code; it stopped a probe, but a policy can apply late, and most let traffic reach the node", false)
	} else if report.Nested {
		in.info.Weaken("guest", "seccomp", "the code has a network namespace but no pid namespace of its own, so it may find a way to kill the guest, which ends its sandbox", true)
	}
	if report.NoMemoryLimit {
		in.info.Weaken("memory", "watchdog", "the node sets no memory limit, so memory is polled and the kernel's own use is not counted", false)
	} else {
		in.info.Weaken("memory", "watchdog", fmt.Sprintf("the code shares a cgroup with the guest, so its memory is polled beneath a kernel limit that is %d MiB higher", wall.GuestMemory>>20), true)
	}
	in.info.Weaken("pids", "rlimit", "a pod's spec has no limit on processes, so the kernel holds it for the pod's own user, and a refused fork may go unreported", true)
	if report.NoCPULimit {
		in.info.Duties.Cores = int(math.Ceil(plan.CPUs))
		in.info.Weaken("cpus", "affinity", "the node does not enforce limits on CPUs, so the code is pinned to whole cores", true)
	}
	in.describeScratch(plan, d, report)
	in.info.Copy(plan.Mounts)
	in.info.PollMounts(plan.Mounts)
}

func (in *instance) describeScratch(plan *wall.Plan, d *design, report *pod.Report) {
	duties := &in.info.Duties
	duties.Scratch = d.inMemory[:min(1, len(d.inMemory))] // they are all one file system
	duties.ScratchInMemory, duties.SumScratch = report.GVisor, plan.ScratchInMemory()
	duties.PolledScratch = append(duties.PolledScratch, wire.Strings(report.Foreign)...)
	switch {
	case len(report.Foreign) > 0:
		in.info.Weaken("disk", "polling", "the image or the cluster adds writable folders whose size is polled: "+inert.Line(strings.Join(duties.PolledScratch, ", "), 200), false)
	case !plan.ScratchInMemory():
		in.info.Weaken("disk", "polling", "scratch space larger than half of the memory is on the node's disk, where its size is polled", false)
	default:
		in.info.Weaken("disk", "polling", "the kernel caps the bytes of scratch space, and the number of files is polled beneath the limit on memory", true)
	}
	if len(duties.PolledScratch) > 0 || !plan.ScratchInMemory() || report.GVisor { // gVisor does not count inodes
		duties.PolledScratch = slices.Concat(duties.PolledScratch, d.onDisk, d.inMemory)
	}
}
