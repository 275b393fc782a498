package kubernetes

import (
	"cmp"
	"context"
	"slices"
	"strings"

	nodev1 "k8s.io/api/node/v1"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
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

// chooseClass returns the named class, or else the cheapest that meets the floor.
func (c *cluster) chooseClass(ctx context.Context, floor sable.Level) (class, error) {
	named, least := c.options.RuntimeClass, slices.Index(levels, floor)
	if named == "" && least <= 0 {
		return class{level: sable.LevelContainer}, nil
	}
	var offered nodev1.RuntimeClassList
	if err := send(ctx, c.api.Get().MaxRetries(0).AbsPath("/apis/node.k8s.io/v1/runtimeclasses"), &offered); err != nil {
		return class{}, c.failure("list the RuntimeClasses for pods", err)
	}
	var names []string
	rank := func(offer nodev1.RuntimeClass) int { return slices.Index(levels, levelOf(offer.Handler)) }
	slices.SortStableFunc(offered.Items, func(a, b nodev1.RuntimeClass) int { return cmp.Compare(rank(a), rank(b)) })
	for _, offer := range offered.Items {
		found := class{offer.Name, levelOf(offer.Handler)}
		names = append(names, found.name)
		switch {
		case (named == "" || named == found.name) && rank(offer) >= least:
			return found, nil
		case named == found.name:
			return class{}, errdefs.Unsupportedf("the RuntimeClass %s has the handler %s, which gives %s isolation, not %s; choose another {Runtime}, or change {Isolation}",
				named, termsafe.Line(offer.Handler, 80), found.level, floor)
		}
	}
	if named != "" {
		return class{}, errdefs.Unavailablef("the cluster at %s has no RuntimeClass named %q; create it, or use one of [%s]", c.server, named, termsafe.Line(strings.Join(names, ", "), 300))
	}
	return class{}, errdefs.Unavailablef("the cluster at %s has no RuntimeClass that gives %s isolation; add one whose handler is runsc for user-kernel or kata for vm, or lower {Isolation}", c.server, floor)
}
