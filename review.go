package sable

import (
	"context"
	"errors"
	"slices"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/review"
	"github.com/sable/sable/internal/wall"
)

// launchForReview is launch for a sandbox whose workspace is a private view.
func launchForReview(ctx context.Context, backend Backend, spec Spec, plan wall.Plan) (*Sandbox, error) {
	if spec.Workspace == "" {
		return nil, fault.Invalidf("--review has no folder to keep changes from; add --workspace DIR")
	}
	draft, err := review.Begin(ctx, &plan, spec.Hide)
	if err != nil {
		return nil, err
	}
	plan.Review = draft
	s, err := launch(ctx, backend, spec, plan)
	if err != nil {
		return nil, errors.Join(err, draft.Release())
	}
	draft.Use()
	s.draft = draft
	return s, nil
}

// startOnView starts a guest. Under review the back end never learns of the
// workspace as a folder to write to: it gets an overlay if it can mount one, and else a copy.
func startOnView(ctx context.Context, b wall.Backend, plan *wall.Plan) (wall.Instance, error) {
	viewer, planned := plan.Review, plan.Mounts
	if viewer == nil {
		return b.Start(ctx, plan)
	}
	for overlay := b.Capabilities().Overlays; ; overlay = false {
		view, err := viewer.View(ctx, overlay)
		if err != nil {
			return nil, err
		}
		plan.Review, plan.Mounts = nil, slices.Clone(planned)
		plan.Mounts[slices.IndexFunc(planned, func(m mounts.Mount) bool { return m.Guest == view.Guest })] = view
		instance, err := b.Start(ctx, plan)
		if view.Lower == nil || !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrUnsupported) {
			return instance, err
		}
	}
}
