package native

import (
	"context"
	"math"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/jailer"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

func (backend) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	return jailer.Start(ctx, plan, string(sable.LevelContainer), build)
}

func build(ctx context.Context, in *jailer.Instance) error {
	config := &jail.Config{Version: wire.Version, Routes: in.Plan.Routes}
	if err := in.DescribeFiles(ctx, config); err != nil {
		return err
	}
	code, ceiling := in.Limits()
	join, err := in.Limit(ceiling, &code)
	if err != nil {
		return err
	}
	if err := in.Launch(ctx, "native", in.Namespaces(wall.UID, jail.Capabilities)); err != nil {
		return err
	}
	if len(join) > 0 || in.Group.Dir != "" {
		config.Cgroup = &jail.Cgroup{Join: join, Dir: in.Group.Dir, Counters: in.Group.Counters}
	}
	holdTheRest(in)
	return in.SetUp(ctx, config)
}

// holdTheRest has the guest hold the limits that no cgroup does.
func holdTheRest(in *jailer.Instance) {
	duties, why := &in.Facts.Duties, in.Group.Why
	if duties.WatchMemory = !in.Group.Memory; duties.WatchMemory {
		in.Weaken("memory", "watchdog", why+", so memory is polled and the kernel's own use is not counted", false)
	}
	if duties.LimitPids, duties.WatchPids = !in.Group.Pids, !in.Group.Pids; duties.LimitPids {
		in.Weaken("pids", "rlimit", why+", so a refused fork may go unreported", true)
	}
	if !in.Group.CPU {
		duties.Cores = int(math.Ceil(in.Plan.CPUs))
		in.Weaken("cpus", "affinity", why+", so the code is pinned to whole cores", true)
	}
}
