package kubernetes

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// describe fills in the instance's Info. It has the guest enforce the limits that a pod's spec cannot set for the code alone.
func (in *instance) describe(plan *backend.Plan, d *podConfig, report *podmsg.Report) {
	in.info = backend.Info{
		Level: string(d.class.level), Env: report.Env, Workspace: protocol.Workspace, Home: protocol.Home, Elsewhere: true, ShelfLife: maxPoolWait,
		ImageID:       containerStatus(in.now(), sandboxContainer).ImageID,
		BackendConfig: protocol.BackendConfig{Runtime: protocol.Runtime, Counters: report.Counters, WatchMemory: true, LimitPids: true, WatchPids: true},
	}
	if report.NoNamespace != "" {
		in.info.Weaken("network", "policy", "the pod allows no network namespace ("+termsafe.Line(report.NoNamespace, 100)+
			"), so a NetworkPolicy holds the code; it stopped a probe, but a policy can apply late, and most let traffic reach the node", false)
	} else if report.Nested {
		in.info.Weaken("guest", "seccomp", "the code has a network namespace but no pid namespace of its own, so it may find a way to kill the guest, which ends its sandbox", true)
	}
	if report.NoMemoryLimit {
		in.info.Weaken("memory", "watchdog", "the node sets no memory limit, so memory is polled and the kernel's own use is not counted", false)
	} else {
		in.info.Weaken("memory", "watchdog", fmt.Sprintf("the code shares a cgroup with the guest, so its memory is polled beneath a kernel limit that is %d MiB higher", protocol.GuestMemory>>20), true)
	}
	if plan.WritableRoot {
		in.info.PollPids()
		// gVisor counts a user's processes in all of a pod's containers, so an exact limit would leave the code fewer.
		in.info.BackendConfig.LimitPids = !report.GVisor
	} else {
		in.info.Weaken("pids", "rlimit", "a pod's spec has no limit on processes, so the kernel holds it for the pod's own user, and a refused fork may go unreported", true)
	}
	if report.NoCPULimit {
		in.info.BackendConfig.Cores = int(math.Ceil(plan.CPUs))
		in.info.Weaken("cpus", "affinity", "the node does not enforce limits on CPUs, so the code is pinned to whole cores", true)
	}
	if plan.WritableRoot {
		in.info.User, in.info.WorkDir, in.info.BackendConfig.ScratchInMemory = report.User, report.WorkDir, report.GVisor
		in.info.PollLayer(plan, "; the kubelet evicts a pod that has twice the limit and 1 GiB")
	} else {
		in.describeScratch(plan, d, report)
	}
	in.info.Copy(plan.Mounts)
	in.info.PollMounts(plan.Mounts)
	in.info.BackendConfig.Alias = protocol.Text(aliasOf(plan))
}

func (in *instance) describeScratch(plan *backend.Plan, d *podConfig, report *podmsg.Report) {
	guestConfig := &in.info.BackendConfig
	guestConfig.Scratch = d.inMemory[:min(1, len(d.inMemory))] // they are all one file system
	guestConfig.ScratchInMemory, guestConfig.SumScratch = report.GVisor, plan.ScratchInMemory()
	guestConfig.PolledScratch = append(guestConfig.PolledScratch, protocol.Strings(report.OtherWritable)...)
	switch {
	case len(report.OtherWritable) > 0:
		in.info.Weaken("disk", "polling", "the image or the cluster adds writable folders whose size is polled: "+termsafe.Line(strings.Join(guestConfig.PolledScratch, ", "), 200), false)
	case !plan.ScratchInMemory():
		in.info.Weaken("disk", "polling", "scratch space larger than half of the memory is on the node's disk, where its size is polled", false)
	default:
		in.info.Weaken("disk", "polling", "the kernel caps the bytes of scratch space, and the number of files is polled beneath the limit on memory", true)
	}
	if len(guestConfig.PolledScratch) > 0 || !plan.ScratchInMemory() || report.GVisor { // gVisor does not count inodes
		guestConfig.PolledScratch = slices.Concat(guestConfig.PolledScratch, d.onDisk, d.inMemory)
	}
}
