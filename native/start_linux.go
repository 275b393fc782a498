package native

import (
	"context"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/jailer"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

func (backend) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	return jailer.Start(ctx, plan, string(sable.LevelContainer), build)
}

func (b backend) StartParent(ctx context.Context, plan *wall.Plan, python *wire.Call) (wall.Parent, error) {
	return jailer.StartParent(ctx, b, plan, python)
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
	config.Cgroup = in.HoldLimits(join, true)
	return in.SetUp(ctx, config)
}
