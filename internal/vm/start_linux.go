package vm

import (
	"cmp"
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/cgroup"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/jailer"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/scratch"
	"github.com/sable/sable/internal/vm/kernel"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const (
	maxCPUs = 32 // Firecracker's
	// What the monitor may use beside the VM's memory and processors.
	monitorMemory = 384 << 20
	monitorPids   = 256
)

// kernelArgs end the VM at a panic, and spare it work that a machine with no hardware can do without.
var kernelArgs = []string{
	"console=ttyS0", "quiet", "panic=-1", "oops=panic", "random.trust_cpu=on", "pci=off", "cryptomgr.notests", "audit=0",
	"rcupdate.rcu_expedited=1", "nowatchdog", "swiotlb=noforce",
}

// Start boots a sandbox under the monitor. programErr is what Program gave, if
// it failed, and is reported with whatever else is missing.
func Start(ctx context.Context, plan *wall.Plan, monitor *Monitor, programErr error) (wall.Instance, error) {
	if monitor.BootTimeout < 0 {
		return nil, fault.Invalidf("the BootTimeout in the options for %s is negative; give a positive one, or 0 for the default", monitor.Name)
	}
	path, err := survey(plan, monitor, programErr)
	if err != nil {
		return nil, err
	}
	k, err := kernel.Prepare(ctx, path, monitor.Drivers)
	if err != nil {
		return nil, err
	}
	v := &instance{monitor: monitor, kernel: k, kernelPath: path}
	if err = v.start(ctx, plan); v.unconfinable && ctx.Err() == nil {
		v = &instance{monitor: monitor, kernel: k, kernelPath: path, unconfined: err}
		err = v.start(ctx, plan)
	}
	if err != nil {
		return nil, err
	}
	return v, nil
}

func (v *instance) start(ctx context.Context, plan *wall.Plan) error {
	_, err := jailer.Start(ctx, plan, level, v.build)
	if err != nil {
		v.release()
	}
	return err
}

func (v *instance) build(ctx context.Context, in *jailer.Instance) (err error) {
	v.Instance, v.machine = in, machineFor(in.Plan)
	v.machine.in = in
	v.machine.CommandLine = strings.Join(slices.Concat(kernelArgs, v.monitor.KernelArgs, []string{"--", "vm", v.monitor.Way}), " ")
	l := &layout{in: in, machine: &v.machine}
	if l.dir, err = scratch.Folder(in.Lease, in.Plan.ID, in.User.UID, in.User.GID); err != nil {
		return err
	}
	if err := l.lay(ctx, v.kernel); err != nil {
		return err
	}
	connect, err := v.launch(ctx, l)
	if err != nil {
		return err
	}
	if v.monitor.Emulated {
		in.Facts.Weaken("vm", "emulation", "the processor is emulated, which QEMU does not support as a security boundary", true)
	}
	if v.unconfined != nil {
		in.Facts.Weaken("monitor", "seccomp", "the monitor has no namespaces, so code that broke into it would reach what its user can: "+v.unconfined.Error(), false)
	}
	if g := in.Group; !g.Memory || !g.Pids || !g.CPU {
		in.Facts.Weaken("monitor_limits", "vm", g.Why+", so the limits are held inside the VM, and outside it only by the VM's size", true)
	}
	if v.monitor.Unfiltered {
		in.Facts.Weaken("monitor_filter", "nothing", "this build of "+v.monitor.Name+" has no seccomp rules, which a released one has", false)
	}
	return v.boot(ctx, connect, l)
}

// machineFor leaves the guest and its kernel room beside the code, within what the host has.
func machineFor(plan *wall.Plan) Machine {
	memory := plan.Memory + plan.Memory/32 + wall.GuestMemory
	if plan.ScratchInMemory() { // files that the host uploads are charged to the guest
		memory += plan.Disk
	}
	if host := new(unix.Sysinfo_t); unix.Sysinfo(host) == nil {
		memory = min(memory, int64(host.Totalram)*int64(host.Unit))
	}
	return Machine{ID: plan.ID, MemoryMiB: memory >> 21 << 1, CPUs: min(int(math.Ceil(plan.CPUs)), runtime.NumCPU(), maxCPUs)}
}

// launch returns once the monitor runs.
func (v *instance) launch(ctx context.Context, l *layout) (Connect, error) {
	in := v.Instance
	config := &jail.Monitor{Config: jail.Config{Version: wire.Version}, Dir: wire.Text(l.dir), Files: l.files, KVM: !v.monitor.Emulated}
	if in.User.Own {
		config.Owner = in.User.UID
	}
	attributes := &syscall.SysProcAttr{Setsid: true}
	if v.unconfined == nil {
		config.Dir, config.Image = jail.MonitorRoot+"/vm", jailer.HostImage()
		for _, path := range v.monitor.Needs {
			if !mounts.Within(path, "/usr") {
				config.Mounts = append(config.Mounts, jail.Entry{Path: wire.Text(path), Source: &jail.Source{Path: wire.Text(path)}})
			}
		}
		if attributes.Cloneflags = jail.Namespaces &^ unix.CLONE_NEWUSER; !in.User.Own {
			attributes = in.Namespaces(wall.UID, jail.Capabilities)
		}
	}
	connect, err := v.monitor.Describe(&v.machine, config)
	if err != nil {
		return nil, err
	}
	printed, err := v.console.open()
	if err != nil {
		return nil, err
	}
	config.Console = in.Pass(printed)
	ceiling := cgroup.Limits{Memory: v.machine.MemoryMiB<<20 + monitorMemory, Pids: v.machine.CPUs + monitorPids, CPUs: in.Plan.CPUs + wall.GuestCPUs}
	if _, err := in.Limit(ceiling, nil); err != nil {
		return nil, err
	}
	err = in.Launch(ctx, "monitor", attributes)
	if in.ClosePassed(); err == nil {
		err = in.SetUp(ctx, config)
	}
	v.unconfinable = v.unconfined == nil && !config.Jailer && errors.Is(err, jailer.ErrNamespaces)
	return connect, cmp.Or(ctx.Err(), err)
}
