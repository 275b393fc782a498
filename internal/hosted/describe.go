package hosted

import (
	"fmt"
	"math"
	"slices"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/outpost"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// description is what the guest must do itself behind the wall that it reports, and what that wall lacks.
type description struct {
	wall.Info
	plan   *wall.Plan
	report *outpost.Report
}

func describe(plan *wall.Plan, report *outpost.Report) wall.Info {
	d := &description{plan: plan, report: report, Info: wall.Info{
		Level: string(sable.LevelHosted), Env: report.Env, Workspace: report.Workspace, Home: report.Home, Duties: wire.Duties{Runtime: report.Runtime},
	}}
	if report.NoNamespaces != "" {
		d.daemon() // first, since the command line warns of only one
	}
	d.limits()
	d.files()
	if report.NoNamespaces != "" {
		d.withoutNamespaces()
	}
	return d.Info
}

// weaken counts a guard as bounded: the vendor's sandbox is the wall, and its size is beyond the code's reach.
func (d *description) weaken(guard, heldBy, detail string) {
	d.Weaken(guard, heldBy, detail, true)
}

// daemon is not bounded, unless there is none: it would run the code's commands as a user who can undo all that the guest holds.
func (d *description) daemon() {
	detail := "the remote sandbox allows no namespaces, so the code can see its other processes"
	if !d.report.NoDaemon {
		detail += " and reach the vendor's daemon, which may run commands outside the limits and the audit log"
	}
	d.Weaken("processes", "vendor", detail, d.report.NoDaemon)
}

func (d *description) limits() {
	held, duties := d.report.Cgroups, &d.Duties
	why := "the remote sandbox gives no cgroup (" + inert.Line(held.Why, 200) + ")"
	if duties.WatchMemory = !held.Memory; duties.WatchMemory {
		d.weaken("memory", "watchdog", why+", so memory is polled beneath that sandbox's own limit")
	}
	if d.report.Memory < d.plan.Memory {
		d.weaken("memory", "vendor", fmt.Sprintf("the remote sandbox has only %d MiB in all, so the code runs out before its limit", d.report.Memory>>20))
	}
	if !held.Pids {
		duties.LimitPids, duties.WatchPids, duties.Neighbours = true, true, d.report.Neighbours
		d.weaken("pids", "rlimit", why+", so a refused fork may go unreported")
	}
	switch {
	case held.CPU:
	case d.report.MayPin:
		duties.Cores = int(math.Ceil(d.plan.CPUs))
		d.weaken("cpus", "affinity", why+", so the code is pinned to whole cores")
	default:
		d.weaken("cpus", "vendor", why+" and no choice of cores, so the code may use all that it has")
	}
}

func (d *description) files() {
	d.Copy(d.plan.Mounts)
	placed := slices.Clone(d.plan.Mounts)
	for i := range placed {
		placed[i].Guest, placed[i].Writable = d.report.Place(placed[i].Guest), true // as every copy is
	}
	d.PollMounts(placed)

	inPlace := d.report.NoNamespaces != ""
	if !inPlace && d.plan.ScratchInMemory() {
		d.Duties.Scratch = []string{"/dev/shm"}
		return
	}
	scratch := []string{"/tmp", "/dev/shm"}
	if inPlace {
		scratch = d.report.Shared
	}
	for _, dir := range append([]string{wall.Workspace, wall.Home}, scratch...) {
		if !d.plan.Mounted(dir) {
			d.Duties.PolledScratch = append(d.Duties.PolledScratch, d.report.Place(dir))
		}
	}
	d.weaken("disk", "polling", "scratch space is in folders of the remote sandbox whose size is polled, so a fast writer can pass the limit before it is stopped")
}

func (d *description) withoutNamespaces() {
	r := d.report
	detail := "the remote sandbox allows no namespaces (" + inert.Line(r.NoNamespaces, 200) + "), so the code has that sandbox's own folders"
	if r.Workspace != wall.Workspace {
		detail += ", and finds its workspace at $SABLE_WORKSPACE"
	}
	if r.Landlock {
		d.weaken("files", "landlock", detail)
	} else {
		d.weaken("files", "vendor", detail+", and can write wherever its user can")
	}
	d.weaken("network", "vendor", "the code has the remote sandbox's network, which the vendor says is turned off")
	if d.Duties.SharedLoopback = true; r.Resolver {
		d.Env = append(d.Env, "RES_OPTIONS=use-vc")
		d.weaken("egress", "proxy", "an allowed host is reached only by programs that use the proxy variables or glibc's resolver")
	} else {
		d.weaken("egress", "proxy", "an allowed host is reached only by programs that use the proxy variables")
	}
}
