package gvisor

import (
	"context"
	"math"
	"os"
	"os/exec"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
)

// hostTasks is how many of the host's tasks gVisor may use for each of the code's.
const hostTasks = 16

// flags are known to every release since December 2022. They name each default that a guard
// rests on, since releases change them. Package namespaces turns directfs off where there is one.
var flags = []string{
	"--root=" + setup.Bundle + "/state", "--rootless", "--ignore-cgroups", "--network=none",
	"--overlay2=none", "--host-uds=none", "--file-access-mounts=shared", "--pod-init-config=" + setup.TraceConfig,
}

// fileFlags are those that depend on what the sandbox's files are.
func fileFlags(plan *backend.Plan) []string {
	switch {
	case !plan.WritableRoot:
		return []string{"--file-access=exclusive", "--host-fifo=none"}
	case plan.Image == backend.HostImage || len(plan.Mounts)+len(plan.Installed.Mounts) > 0:
		return []string{"--file-access=shared", "--host-fifo=none"}
	}
	// Every FIFO in sight is the overlay's own. Otherwise the code could not even delete one of the image's.
	return []string{"--file-access=shared", "--host-fifo=open"}
}

func (driver) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	path, err := exec.LookPath("runsc")
	if err != nil {
		return nil, errdefs.Unavailablef("runsc is not on PATH; install gVisor (https://gvisor.dev/docs/user_guide/install/), or choose another {Backend}")
	}
	if err := launcher.CheckOutOfReach(path, plan); err != nil {
		return nil, err
	}
	in := &instance{}
	_, err = launcher.Start(ctx, plan, string(sable.LevelUserKernel), func(ctx context.Context, launched *launcher.Instance) error {
		in.Instance = launched
		return in.build(ctx, path)
	})
	if err != nil {
		return nil, err
	}
	return in, nil
}

func (in *instance) build(ctx context.Context, path string) error {
	program, err := os.Open(path)
	if err != nil {
		return errdefs.Unavailablef("cannot open runsc: %w; give it mode 755", err)
	}
	config := &setup.Runsc{Config: setup.Config{Version: protocol.Version, Size: in.Plan.Size()}, Program: in.Pass(program)}
	ours, theirs, err := fdpass.Pair(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	defer ours.Close()
	config.Trace = in.Pass(theirs)
	attributes := in.Namespaces(0, nil)
	if in.Plan.WritableRoot {
		attributes = in.RootNamespaces()
		if config.Layer, err = in.passLayer(); err != nil {
			return err
		}
	}
	config.Args = slices.Concat([]string{"runsc"}, flags, fileFlags(in.Plan), []string{"run", "--bundle=" + setup.Bundle, in.Plan.ID})
	if err := in.DescribeFiles(ctx, &config.Config); err != nil {
		return err
	}
	in.MountSudo(&config.Config)
	if config.Spec, err = runtimeSpec(in.Plan, in.Details.Copies); err != nil {
		return err
	}
	_, ceiling := in.Limits()
	ceiling.Pids += hostTasks * in.Plan.Pids
	if _, err := in.Limit(ceiling, nil); err != nil {
		return err
	}
	if err := in.Launch(ctx, "runsc", attributes); err != nil {
		return err
	}
	holdLimits(in.Instance)
	config.CPUCounter = in.Group.Counters.CPU
	if !in.Group.CPU {
		if config.Cores, err = cgroup.PickCores(int(math.Ceil(in.Plan.CPUs))); err != nil {
			return err
		}
		in.Details.Weaken("cpus", "affinity", in.Group.Why+", so gVisor is pinned to whole cores", true)
	}
	in.ExtraRemedy, in.HarmlessLog = ", and that `runsc --rootless --network=none do true` works", setup.RunscWarning
	if err := in.SetUp(ctx, config); err != nil {
		return err
	}
	in.ClosePassed() // or the host's own copy would keep it waiting
	dials, err := receiveTrace(ours, sync.OnceFunc(in.expectFIFOs))
	if err != nil {
		return err
	}
	in.Details.Dials = dials
	in.AfterDestroy(func() { dials.socket.Close() })
	// gVisor's work for the code counts as the code's, but its own start does not.
	return in.Group.LimitCPUs(in.Plan.CPUs)
}

// holdLimits has the guest hold memory and processes, because gVisor dies whole at a cgroup's limit.
func holdLimits(in *launcher.Instance) {
	guestConfig := &in.Details.BackendConfig
	guestConfig.WatchMemory, guestConfig.LimitPids, guestConfig.WatchPids = true, true, true
	guestConfig.GatePids = in.Plan.WritableRoot
	guestConfig.ScratchInMemory = in.ScratchInMemory()
	if in.Group.Memory {
		in.Details.Weaken("memory", "watchdog", "memory is polled, beneath a higher limit of the kernel's at which the whole sandbox is lost", true)
	} else {
		in.Details.Weaken("memory", "watchdog", in.Group.Why+", so memory is polled and gVisor's own use is not counted", false)
	}
	if guestConfig.GatePids {
		in.Details.Weaken("pids", "watchdog", "gVisor holds the limit for each user, and their sum is polled, so a burst of forks by several can pass it", true)
	} else {
		in.Details.Weaken("pids", "rlimit", "gVisor holds the limit but keeps no count, so a refused fork may go unreported", true)
	}
}
