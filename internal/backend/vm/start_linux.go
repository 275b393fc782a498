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

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/backend/launcher/scratch"
	"github.com/sable/sable/internal/backend/vm/kernel"
	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/image/hostfs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/protocol/setup/vmmsg"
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

// Start boots a sandbox under the monitor. programErr is the error from looking for the monitor's program, if any. It is
// reported together with whatever else is missing.
func Start(ctx context.Context, plan *backend.Plan, monitor *Monitor, programErr error) (backend.Instance, error) {
	if monitor.BootTimeout < 0 {
		return nil, errdefs.Invalidf("the BootTimeout in the options for %s is negative; give a positive one, or 0 for the default", monitor.Name)
	}
	path, err := checkPrerequisites(plan, monitor, programErr)
	if err != nil {
		return nil, err
	}
	drivers := monitor.Drivers
	if plan.WritableRoot {
		drivers = append(slices.Clone(drivers), "overlay")
	}
	k, err := kernel.Prepare(ctx, path, drivers)
	if err != nil {
		return nil, err
	}
	v := &instance{monitor: monitor, kernel: k, kernelPath: path}
	err = v.start(ctx, plan)
	if v.unconfinable && ctx.Err() == nil {
		v = &instance{monitor: monitor, kernel: k, kernelPath: path, unconfined: err}
		err = v.start(ctx, plan)
	}
	if err != nil {
		return nil, err
	}
	return v, nil
}

func (v *instance) start(ctx context.Context, plan *backend.Plan) error {
	onHost := *plan
	onHost.WritableRoot = false // the monitor needs only one id
	_, err := launcher.Start(ctx, &onHost, level, func(ctx context.Context, in *launcher.Instance) error { return v.build(ctx, in, plan) })
	if err != nil {
		v.release()
	}
	return err
}

func (v *instance) build(ctx context.Context, in *launcher.Instance, plan *backend.Plan) (err error) {
	l := &layout{in: in, plan: plan, machine: &v.machine, maxFileSize: minFileLimit}
	l.init = vmmsg.Config{Memory: plan.Memory, CPUs: plan.CPUs, Pids: plan.Pids, OpenFiles: plan.OpenFiles, WritableRoot: plan.WritableRoot}
	v.Instance, v.machine = in, machineFor(plan)
	v.machine.in = in
	v.machine.CommandLine = strings.Join(slices.Concat(kernelArgs, v.monitor.KernelArgs, []string{"--", "vm", v.monitor.Transport}), " ")
	if l.dir, err = scratch.Folder(in.Cleanup, in.Plan.ID, in.User.UID, in.User.GID); err != nil {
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
		in.Details.Weaken("vm", "emulation", "the processor is emulated, which QEMU does not support as a security boundary", true)
	}
	if v.unconfined != nil {
		in.Details.Weaken("monitor", "seccomp", "the monitor has no namespaces, so code that broke into it would reach what its user can: "+v.unconfined.Error(), false)
	}
	if g := in.Group; !g.Memory || !g.Pids || !g.CPU {
		in.Details.Weaken("monitor_limits", "vm", g.Why+", so the limits are held inside the VM, and outside it only by the VM's size", true)
	}
	if v.monitor.Unfiltered {
		in.Details.Weaken("monitor_filter", "nothing", "this build of "+v.monitor.Name+" has no seccomp rules, which a released one has", false)
	}
	return v.boot(ctx, connect, l)
}

// machineFor leaves the guest and its kernel room beside the code, within what the host has.
func machineFor(plan *backend.Plan) Machine {
	memory := plan.Memory + plan.Memory/32 + protocol.GuestMemory
	if scratchInMemory(plan) { // files that the host uploads are charged to the guest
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
	config := &setup.Monitor{Config: setup.Config{Version: protocol.Version}, Dir: protocol.Text(l.dir), Files: l.files, KVM: !v.monitor.Emulated}
	config.MaxFileSize = l.maxFileSize
	if in.User.Own {
		config.Owner = in.User.UID
	}
	attributes := &syscall.SysProcAttr{Setsid: true}
	if v.unconfined == nil {
		config.Dir, config.Image = setup.MonitorRoot+"/vm", launcher.HostEntries(hostfs.Libraries())
		for _, path := range v.monitor.Needs {
			if !slashpath.Within(path, "/usr") {
				config.Mounts = append(config.Mounts, setup.Entry{Path: protocol.Text(path), Source: &setup.Source{Path: protocol.Text(path)}})
			}
		}
		attributes.Cloneflags = setup.Namespaces &^ unix.CLONE_NEWUSER
		if !in.User.Own {
			attributes = in.Namespaces(protocol.UID, setup.Capabilities)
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
	ceiling := cgroup.Limits{Memory: v.machine.MemoryMiB<<20 + monitorMemory, Pids: v.machine.CPUs + monitorPids, CPUs: in.Plan.CPUs + protocol.GuestCPUs}
	if _, err := in.Limit(ceiling, nil); err != nil {
		return nil, err
	}
	err = in.Launch(ctx, "monitor", attributes)
	in.ClosePassed()
	if err == nil {
		err = in.SetUp(ctx, config)
	}
	v.unconfinable = v.unconfined == nil && !config.Jailer && errors.Is(err, launcher.ErrNamespaces)
	return connect, cmp.Or(ctx.Err(), err)
}
