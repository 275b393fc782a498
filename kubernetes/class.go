package kubernetes

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/kube"
)

// class is a RuntimeClass, or with no name the nodes' default.
type class struct {
	name  string
	level sable.Level
}

// levels are those that a handler can give, in rising order.
var levels = []sable.Level{sable.LevelContainer, sable.LevelUserKernel, sable.LevelVM}

// levelOf goes by the handler, since a class can have any name.
func levelOf(handler string) sable.Level {
	switch first, _, _ := strings.Cut(handler, "-"); first {
	case "runsc", "gvisor":
		return sable.LevelUserKernel
	case "kata":
		return sable.LevelVM
	}
	return sable.LevelContainer
}

// runtimeClass names a handler of the nodes' container runtime.
type runtimeClass struct {
	Metadata struct{ Name string }
	Handler  string
}

// chooseClass returns the named class, or else the cheapest that meets the floor.
func (c *cluster) chooseClass(ctx context.Context, floor sable.Level) (class, error) {
	named, least := c.options.RuntimeClass, slices.Index(levels, floor)
	if named == "" && least <= 0 {
		return class{level: sable.LevelContainer}, nil
	}
	offered, err := kube.List[runtimeClass](ctx, c.Client, "/apis/node.k8s.io/v1/runtimeclasses")
	if err != nil {
		return class{}, c.failure("list the RuntimeClasses for pods", err)
	}
	var names []string
	rank := func(offer runtimeClass) int { return slices.Index(levels, levelOf(offer.Handler)) }
	slices.SortStableFunc(offered, func(a, b runtimeClass) int { return cmp.Compare(rank(a), rank(b)) })
	for _, offer := range offered {
		found := class{offer.Metadata.Name, levelOf(offer.Handler)}
		switch names = append(names, found.name); {
		case (named == "" || named == found.name) && rank(offer) >= least:
			return found, nil
		case named == found.name:
			return class{}, fault.Unsupportedf("the RuntimeClass %s has the handler %s, which gives %s isolation, not %s; choose another --runtime, or change --isolation",
				named, inert.Line(offer.Handler, 80), found.level, floor)
		}
	}
	if named != "" {
		return class{}, fault.Unavailablef("the cluster at %s has no RuntimeClass named %q; create it, or use one of [%s]", c.Server, named, inert.Line(strings.Join(names, ", "), 300))
	}
	return class{}, fault.Unavailablef("the cluster at %s has no RuntimeClass that gives %s isolation; add one whose handler is runsc for user-kernel or kata for vm, or lower --isolation", c.Server, floor)
}
