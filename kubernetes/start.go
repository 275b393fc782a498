package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/pod"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// instance is one sandbox.
type instance struct {
	*remote
	info wall.Info

	listeners *listeners
	listen    func()    // sets listener
	listener  *listener // kept while the sandbox lives, so that the next need not wait for one
}

func (b *backend) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	o := &b.options
	if o.StartTimeout < 0 || o.Lifetime < 0 || o.MemoryRequest < 0 || !(o.CPURequest >= 0) {
		return nil, fault.Invalidf("a time or a request in the options for Kubernetes is negative; give a positive one, or 0 for the default")
	}
	c, err := b.connect()
	if err != nil {
		return nil, err
	}
	if err := c.checkMounts(plan.Mounts); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, o.StartTimeout, errSlow)
	defer cancel()
	class, err := c.chooseClass(ctx, sable.Level(plan.Floor))
	if err != nil {
		return nil, err
	}
	d, err := c.sandboxDesign(plan, class)
	if err != nil {
		return nil, err
	}
	c.sweep(ctx) // first, since what it removes may fill a quota

	in := &instance{listeners: &b.listeners}
	in.listen = func() { in.listener = b.listeners.acquire(c, listenerKind{cmp.Or(o.GuestImage, plan.Image), class}) }
	if class.level == sable.LevelContainer && o.SeccompProfile == "" { // runtimes' default profiles allow no namespace
		in.listen()
	}
	var report pod.Report
	request := &pod.Request{Version: wire.Version, Routes: plan.Routes, Mounts: slices.Collect(maps.Keys(d.sources))}
	if in.remote, err = c.launch(ctx, d, plan.Progress, request, &report); err != nil {
		return nil, errors.Join(err, b.listeners.release(in.listener))
	}
	switch {
	case class.level == sable.LevelUserKernel && !report.GVisor:
		err = fault.Unavailablef("the handler of the RuntimeClass %s is named for gVisor, but the pod runs on another kernel; check the node's container runtime", class.name)
	case report.NoNamespace != "":
		err = in.probe(ctx)
	default:
		err = in.ask(ctx, nil, new(bool))
	}
	if err != nil {
		return nil, errors.Join(err, in.discard(), b.listeners.release(in.listener))
	}
	in.describe(plan, d, &report)
	return in, nil
}

func (in *instance) weaken(guard, heldBy, detail string, bounded bool) {
	in.info.Weakened = append(in.info.Weakened, wall.Weakness{Guard: guard, HeldBy: heldBy, Detail: detail, Bounded: bounded})
}

// describe gives the guest the limits that a pod's spec cannot hold for the code alone.
func (in *instance) describe(plan *wall.Plan, d *design, report *pod.Report) {
	in.info = wall.Info{
		Level: string(d.class.level), Env: report.Env, Workspace: wall.Workspace, Home: wall.Home, Elsewhere: true, ShelfLife: shelfLife,
		ImageID: in.now().Container(sandbox).ImageID,
		Duties:  wire.Duties{Runtime: wall.Runtime, Counters: report.Counters, WatchMemory: true, LimitPids: true, WatchPids: true},
	}
	if report.NoNamespace != "" {
		in.weaken("network", "policy", "the pod allows no network namespace ("+inert.Line(report.NoNamespace, 100)+
			"), so a NetworkPolicy holds the code; it stopped a probe, but a policy can apply late, and most let traffic reach the node", false)
	} else if report.Nested {
		in.weaken("guest", "seccomp", "the code has a network namespace but no pid namespace of its own, so it may find a way to kill the guest, which ends its sandbox", true)
	}
	if report.NoMemoryLimit {
		in.weaken("memory", "watchdog", "the node sets no memory limit, so memory is polled and the kernel's own use is not counted", false)
	} else {
		in.weaken("memory", "watchdog", fmt.Sprintf("the code shares a cgroup with the guest, so its memory is polled beneath a kernel limit that is %d MiB higher", wall.GuestMemory>>20), true)
	}
	in.weaken("pids", "rlimit", "a pod's spec has no limit on processes, so the kernel holds it for the pod's own user, and a refused fork may go unreported", true)
	if report.NoCPULimit {
		in.info.Duties.Cores = int(math.Ceil(plan.CPUs))
		in.weaken("cpus", "affinity", "the node does not enforce limits on CPUs, so the code is pinned to whole cores", true)
	}
	in.describeScratch(plan, d, report)
	in.info.Copy(plan.Mounts)
	in.info.PollMounts(plan.Mounts)
}

func (in *instance) describeScratch(plan *wall.Plan, d *design, report *pod.Report) {
	duties := &in.info.Duties
	duties.Scratch = d.inMemory[:min(1, len(d.inMemory))] // they are all one file system
	duties.ScratchInMemory, duties.SumScratch = report.GVisor, plan.ScratchInMemory()
	for _, dir := range report.Foreign {
		duties.PolledScratch = append(duties.PolledScratch, string(dir))
	}
	switch {
	case len(report.Foreign) > 0:
		in.weaken("disk", "polling", "the image or the cluster adds writable folders whose size is polled: "+inert.Line(strings.Join(duties.PolledScratch, ", "), 200), false)
	case !plan.ScratchInMemory():
		in.weaken("disk", "polling", "scratch space larger than half of the memory is on the node's disk, where its size is polled", false)
	default:
		in.weaken("disk", "polling", "the kernel caps the bytes of scratch space, and the number of files is polled beneath the limit on memory", true)
	}
	if len(duties.PolledScratch) > 0 || !plan.ScratchInMemory() || report.GVisor { // gVisor does not count inodes
		duties.PolledScratch = slices.Concat(duties.PolledScratch, d.onDisk, d.inMemory)
	}
}

func (in *instance) Stream() io.ReadWriteCloser { return in.stream }
func (in *instance) Info() wall.Info            { return in.info }

func (in *instance) Destroy() error {
	var both sync.WaitGroup
	var listenerErr error
	both.Go(func() { listenerErr = in.listeners.release(in.listener) })
	err := in.remove()
	both.Wait()
	return cmp.Or(err, listenerErr)
}
