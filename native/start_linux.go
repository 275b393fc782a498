package native

import (
	"context"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

func (driver) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	return launcher.Start(ctx, plan, string(sable.LevelContainer), build)
}

func (b driver) StartZygote(ctx context.Context, plan *backend.Plan, python *protocol.Call) (backend.Zygote, error) {
	return launcher.StartZygote(ctx, b, plan, python)
}

func build(ctx context.Context, in *launcher.Instance) error {
	config := &setup.Config{Version: protocol.Version, Size: in.Plan.Size(), Routes: in.Plan.Routes}
	if err := in.DescribeFiles(ctx, config); err != nil {
		return err
	}
	in.MountSudo(config)
	code, ceiling := in.Limits()
	join, err := in.Limit(ceiling, &code)
	if err != nil {
		return err
	}
	in.PassCounters()
	attributes := in.Namespaces(protocol.UID, setup.Capabilities)
	if in.Plan.WritableRoot {
		attributes = in.RootNamespaces()
	}
	if err := in.Launch(ctx, "native", attributes); err != nil {
		return err
	}
	config.Cgroup = in.HoldLimits(join, true)
	return in.SetUp(ctx, config)
}
