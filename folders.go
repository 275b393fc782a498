package sable

import (
	"context"
	"errors"
	"slices"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/undo"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/gatemsg"
)

// kept is what SABLE_HOME has for a sandbox's writable host folders. Both parts are nil if there are none.
type kept struct {
	draft *review.Draft // the changes that wait for a person
	undo  *undo.Journal // nil with Spec.NoUndo
}

func keep(ctx context.Context, spec *Spec, plan *backend.Plan) (k kept, err error) {
	if spec.Review && !plan.Mounted(protocol.Workspace) {
		return k, errdefs.Invalidf("{Review} has no folder to keep changes from; add {Workspace} DIR")
	}
	if len(plan.Written()) == 0 {
		return k, nil
	}
	if k.draft, err = review.Begin(ctx, plan, spec.Review); err != nil || spec.NoUndo {
		return k, err
	}
	if k.undo, err = undo.Open(plan.ID, spec.UndoSize); err != nil {
		return kept{}, errors.Join(err, k.draft.Release())
	}
	return k, nil
}

// releaseKept is called once nothing can change the folders any more.
func (k kept) releaseKept() error { return errors.Join(k.draft.Release(), k.undo.Close()) }

// startWithFolders starts a guest whose host folders the gate serves. Where there can be no gate, the back end copies them.
func startWithFolders(ctx context.Context, b backend.Backend, spec *Spec, plan *backend.Plan, k kept) (backend.Instance, error) {
	if slices.ContainsFunc(plan.Mounts, func(m mounts.Mount) bool { return backend.NeedsGate(&m) }) && b.Capabilities().Gate && k.draft.Kind() != review.Copy {
		gated := *plan
		gated.Gate = &backend.GateOptions{Undo: k.undo.Dir(), UndoSize: k.undo.Limit(), Review: spec.Review}
		if k.draft != nil {
			var err error
			if gated.Gate.Layers, err = k.draft.Layers(); err != nil {
				return nil, err
			}
		}
		if instance, err := b.Start(ctx, &gated); !errors.Is(err, backend.ErrNoGate) {
			return instance, err
		}
		k.draft.Reset()
	}
	if !spec.Review {
		return b.Start(ctx, plan)
	}
	// The back end never learns of the workspace as a folder to write to.
	view, err := k.draft.View(ctx)
	if err != nil {
		return nil, err
	}
	plan.Mounts = slices.Clone(plan.Mounts)
	for _, view := range append(k.draft.OtherViews(), view) {
		plan.Mounts[slices.IndexFunc(plan.Mounts, func(m mounts.Mount) bool { return m.Guest == view.Guest })] = view
	}
	return b.Start(ctx, plan)
}

// refreshFolders has the sandbox see what the host has changed. A call that is named begins at this point.
func (s *Sandbox) refreshFolders(ctx context.Context, begins string) error {
	_, err := s.stepGate(ctx, gatemsg.Step{Fresh: true}, begins, "")
	return errors.Join(err, s.copies.Refresh(context.WithoutCancel(ctx)))
}

// settleFolders is for changes that no result will list. It fails if they do not reach the host.
func (s *Sandbox) settleFolders(ctx context.Context) error {
	_, err := s.stepGate(ctx, gatemsg.Step{}, "", "")
	return errors.Join(err, s.copyBack(ctx))
}

// withFolders runs a file call between the two.
func (s *Sandbox) withFolders(ctx context.Context, writes bool, call func() error) error {
	if err := s.refreshFolders(ctx, ""); err != nil {
		return err
	}
	if err := call(); err != nil || !writes {
		return err
	}
	return s.settleFolders(ctx)
}
