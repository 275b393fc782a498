package sable

import (
	"context"
	"errors"
	"slices"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/review"
)

// launchForReview is launch for a sandbox whose workspace is a private view.
func launchForReview(ctx context.Context, backend Backend, spec Spec, plan backend.Plan) (*Sandbox, error) {
	if spec.Workspace == "" {
		return nil, errdefs.Invalidf("{Review} has no folder to keep changes from; add {Workspace} DIR")
	}
	draft, err := review.Begin(ctx, &plan, true)
	if err != nil {
		return nil, err
	}
	s, err := launch(ctx, backend, spec, plan, draft)
	if err != nil {
		return nil, errors.Join(err, draft.Release())
	}
	draft.Use()
	s.draft = draft
	return s, nil
}

// startOnView starts a guest. Under review the back end never learns of the
// workspace as a folder to write to: it gets a copy.
func startOnView(ctx context.Context, b backend.Backend, plan *backend.Plan, draft *review.Draft) (backend.Instance, error) {
	if draft == nil {
		return b.Start(ctx, plan)
	}
	view, err := draft.View(ctx)
	if err != nil {
		return nil, err
	}
	plan.Mounts = slices.Clone(plan.Mounts)
	for _, view := range append(draft.OtherViews(), view) {
		plan.Mounts[slices.IndexFunc(plan.Mounts, func(m mounts.Mount) bool { return m.Guest == view.Guest })] = view
	}
	return b.Start(ctx, plan)
}
