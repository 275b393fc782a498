package service

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/build"
)

// Builder is a build as its recipe has it.
type Builder struct {
	*build.Stage
	// Settings start as those of the base if that is a built template, and else empty.
	Settings *Settings

	run    *run
	engine *build.Builder
}

// Begin names the step that the log's lines, and any failure, belong to from now on. The first is StepBase.
func (b *Builder) Begin(step string) { b.run.log.begin(step) }

// Env returns the variables that a step has beside the image's: the operator's, and over them those of Settings.
func (b *Builder) Env() map[string]string { return config.MergeEnv(b.run.cfg.Spec.Env, b.Settings.Env) }

// Upload returns the files in one of the tenant's uploads.
func (b *Builder) Upload(ctx context.Context, key string) (build.Files, error) {
	if err := checkUploadKey(key); err != nil {
		return nil, err
	}
	f, err := os.Open(b.run.shelf.path(uploadsFolder, key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errdefs.Invalidf("the step's files were not uploaded; upload them, and build again")
	} else if err != nil {
		return nil, storageError(err)
	}
	defer f.Close()
	return b.engine.Archive(ctx, f)
}

// stepSpec gives each step the isolation, limits and hosts of a sandbox, and as long as any call may take.
// A step has no secret, and sable.Build leaves out the mounts.
func (r *run) stepSpec() sable.Spec {
	spec := r.cfg.SpecFor(r.owner.name)
	spec.Limits.Timeout, spec.Network.Secrets = spec.Limits.MaxTimeout, nil
	spec.Recorder, spec.Progress = r.guardRecorder(spec.Recorder), r.log
	return spec
}

// makeImage follows the recipe. If a step fails, those before it are stored all the same, for the next try.
func (r *run) makeImage(ctx context.Context) error {
	store, err := r.newTenantStore(ctx)
	if err != nil {
		return err
	}
	defer store.work.Close()
	var failure error
	recipe := func(ctx context.Context, engine *build.Builder) (_ *build.Stage, err error) {
		store.Store, engine.Store = engine.Store, store
		b := &Builder{Settings: &r.build.Settings, run: r, engine: engine}
		r.log.note(slog.LevelInfo, "building under the template %s", r.build.Parent)
		if b.Stage, err = engine.From(ctx, r.base.image); err != nil {
			return nil, err
		}
		if from := r.base.from; from != nil {
			*b.Settings = from.build.Settings
			b.Settings.Env = maps.Clone(b.Settings.Env)
		}
		failure = r.recipe.Steps(ctx, b)
		if ctx.Err() != nil || errors.Is(failure, ErrQuota) || errors.Is(failure, ErrServerDisk) {
			return nil, cmp.Or(failure, ctx.Err())
		}
		b.Config.User, b.Config.WorkingDir = b.Settings.User, b.Settings.Dir
		return b.Stage, nil
	}
	built, err := sable.Build(ctx, r.cfg.Backend, r.stepSpec(), recipe, sable.BuildOptions{Tags: []string{r.imageName()}, NoCache: r.recipe.NoCache})
	r.stored = err == nil
	if built.Note != "" {
		r.log.note(slog.LevelWarn, "%s", built.Note)
	}
	return cmp.Or(failure, err)
}
