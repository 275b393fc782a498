package hosted

import (
	"fmt"
	"math"
	"slices"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/hostedmsg"
)

// description is built from the guest's report: which limits the guest must hold itself, and which guards are weakened.
type description struct {
	backend.Info
	plan   *backend.Plan
	report *hostedmsg.Report
}

func describe(plan *backend.Plan, report *hostedmsg.Report) backend.Info {
	d := &description{plan: plan, report: report, Info: backend.Info{
		ShelfLife: maxPoolAge,
		Level:     string(sable.LevelHosted), Env: report.Env, Workspace: report.Workspace, Home: report.Home, BackendConfig: protocol.BackendConfig{Runtime: report.Runtime},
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

// weaken counts a guard as bounded: the code cannot change the size of the vendor's sandbox.
func (d *description) weaken(guard, heldBy, detail string) {
	d.Weaken(guard, heldBy, detail, true)
}

// daemon reports that the code can reach the vendor's daemon, if there is one. That is not bounded:
// the daemon would run the code's commands as a user who can undo the guest's limits.
func (d *description) daemon() {
	detail := "the remote sandbox allows no namespaces, so the code can see its other processes"
	if !d.report.NoDaemon {
		detail += " and reach the vendor's daemon, which may run commands outside the limits and the audit log"
	}
	d.Weaken("processes", "vendor", detail, d.report.NoDaemon)
}

func (d *description) limits() {
	held, guestConfig := d.report.Cgroups, &d.BackendConfig
	why := "the remote sandbox gives no cgroup (" + termsafe.Line(held.Why, 200) + ")"
	guestConfig.WatchMemory = !held.Memory
	if guestConfig.WatchMemory {
		d.weaken("memory", "watchdog", why+", so memory is polled beneath that sandbox's own limit")
	}
	if d.report.Memory < d.plan.Memory {
		d.weaken("memory", "vendor", fmt.Sprintf("the remote sandbox has only %d MiB in all, so the code runs out before its limit", d.report.Memory>>20))
	}
	if !held.Pids {
		guestConfig.LimitPids, guestConfig.WatchPids, guestConfig.Neighbours = true, true, d.report.Neighbours
		d.weaken("pids", "rlimit", why+", so a refused fork may go unreported")
	}
	switch {
	case held.CPU:
	case d.report.MayPin:
		guestConfig.Cores = int(math.Ceil(d.plan.CPUs))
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
	d.BackendConfig.Alias = d.report.Alias

	inPlace := d.report.NoNamespaces != ""
	if !inPlace && d.plan.ScratchInMemory() {
		d.BackendConfig.Scratch = []string{"/dev/shm"}
		return
	}
	scratch := d.plan.ScratchDirs()
	if inPlace {
		scratch = append([]string{protocol.Workspace, protocol.Home}, d.report.Shared...)
	}
	for _, dir := range scratch {
		if !d.plan.Mounted(dir) {
			d.BackendConfig.PolledScratch = append(d.BackendConfig.PolledScratch, d.report.Place(dir))
		}
	}
	d.weaken("disk", "polling", "scratch space is in folders of the remote sandbox whose size is polled, so a fast writer can pass the limit before it is stopped")
}

func (d *description) withoutNamespaces() {
	r := d.report
	detail := "the remote sandbox allows no namespaces (" + termsafe.Line(r.NoNamespaces, 200) + "), so the code has that sandbox's own folders"
	if r.Workspace != protocol.Workspace {
		detail += ", and finds its workspace at $SABLE_WORKSPACE"
	}
	if r.Landlock {
		d.weaken("files", "landlock", detail)
	} else {
		d.weaken("files", "vendor", detail+", and can write wherever its user can")
	}
	d.weaken("network", "vendor", "the code has the remote sandbox's network, which the vendor says is turned off")
	d.BackendConfig.SharedLoopback = true
	if r.Resolver {
		d.Env = append(d.Env, "RES_OPTIONS=use-vc")
		d.weaken("egress", "proxy", "an allowed host is reached only by programs that use the proxy variables or glibc's resolver")
	} else {
		d.weaken("egress", "proxy", "an allowed host is reached only by programs that use the proxy variables")
	}
}
