package service

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/config/quantity"
)

const (
	// MaxSteps bounds a recipe.
	MaxSteps = 1000
	// maxBuilt bounds a tenant's templates, and maxWaiting the builds of one that have not started.
	maxBuilt   = 1000
	maxWaiting = 16
	// buildTimeout bounds a whole build.
	buildTimeout = time.Hour
	// watchEvery is how soon a build finds that it was replaced, or that its template was deleted.
	watchEvery = 500 * time.Millisecond
)

// The steps that every build has, as its log and its failure name them.
const (
	StepBase     = "base"
	StepFinalize = "finalize"
)

// isBuildID reports whether text has the form of one.
func isBuildID(text string) bool {
	return len(text) == len(uuid.Nil.String()) && uuid.Validate(text) == nil
}

// NewBuild asks for a build.
type NewBuild struct {
	// Reference names its template, which is made if it is new. A tag there adds to Tags. With none, it gets DefaultTag.
	Reference string
	Tags      []string
	// These are lowered to the limits of the config's template. 0 stands for those.
	CPUs   float64
	Memory int64
}

// AddBuild adds a build that waits for StartBuild.
func (s *Service) AddBuild(ctx context.Context, c Caller, asked NewBuild) (t *Built, b *Build, err error) {
	ref, err := ParseReference(c, asked.Reference)
	if err != nil {
		return nil, nil, err
	} else if slices.Contains(s.tenant(c.Tenant).entry.Templates, ref.Name) {
		return nil, nil, errdefs.Invalidf("%s is one of the operator's templates; choose another name", ref.Name)
	}
	if ref.Tag != "" || len(asked.Tags) == 0 {
		asked.Tags = append(slices.Clone(asked.Tags), cmp.Or(ref.Tag, DefaultTag))
	}
	now := time.Now().UTC()
	b = &Build{ID: uuid.NewString(), Status: BuildWaiting, Created: now, Updated: now, CPUs: asked.CPUs, Memory: asked.Memory}
	if b.Tags, err = parseTags(asked.Tags); err != nil {
		return nil, nil, err
	}
	sh, err := s.shelfOf(c.Tenant)
	if err != nil {
		return nil, nil, err
	}
	err = sh.locked(ctx, func() error {
		if t, err = sh.find(ref.Name); err != nil {
			return err
		}
		if t == nil && len(sh.names(recordsFolder)) >= maxBuilt {
			return errdefs.Classf(ErrQuota, "you have %d templates, which is the most; delete one first", maxBuilt)
		} else if t == nil {
			t = &Built{Format: builtFormat, ID: sh.idOf(ref.Name), Name: ref.Name, Created: now, Tags: map[string]Tag{}, Uploads: map[string]time.Time{}}
		}
		if err := cmp.Or(t.checkRoom(b.Tags), s.checkStorage(c, sh, 0)); err != nil {
			return err
		}
		waiting := slices.DeleteFunc(slices.Clone(t.Builds), func(other *Build) bool { return other.Status != BuildWaiting })
		if len(waiting) >= maxWaiting {
			waiting[0].fail("", "the build was never started, and made way for later ones")
		}
		t.Builds, t.BuildCount, t.Updated = append(t.Builds, b), t.BuildCount+1, now
		return sh.write(t)
	})
	return t, b, err
}

// Recipe says how to build.
type Recipe struct {
	Base Base
	// NoCache runs every step, whatever earlier builds have left.
	NoCache bool
	// Steps changes the base. It is called once, after StartBuild has returned.
	Steps func(context.Context, *Builder) error
	// Release, if not nil, is called once the service has no more use for the recipe.
	Release func()
}

// run is a build that this server has taken on.
type run struct {
	*Service
	origin
	caller Caller
	owner  *tenant
	recipe Recipe
	base   *base
	cfg    *SandboxConfig
	log    *buildLog
	stored bool // it has an image

	leave func() // gives back its place in the quota, and may be called again
	undo  []func()
}

// StartBuild starts a build that is waiting, once it has a place in the tenant's quota, as a sandbox would.
// It stops the builds of that template whose tags it would take. After an error the build is still waiting.
func (s *Service) StartBuild(ctx context.Context, c Caller, template, id string, recipe Recipe) error {
	r := &run{Service: s, caller: c, owner: s.tenant(c.Tenant), recipe: recipe}
	if recipe.Release != nil {
		r.undo = append(r.undo, recipe.Release)
	}
	if err := r.begin(ctx, template, id); err != nil {
		r.release()
		return err
	}
	go r.finish()
	return nil
}

func (r *run) release() {
	for _, step := range slices.Backward(r.undo) {
		step()
	}
}

func (r *run) begin(ctx context.Context, template, id string) (err error) {
	if !r.addAlive() {
		return ErrDraining
	}
	r.undo = append(r.undo, r.alive.Done)
	if r.shelf, r.built, err = r.findBuilt(r.caller, template); err != nil {
		return err
	}
	if r.build, err = waitingBuild(r.built, id); err != nil {
		return err
	}
	if r.base, err = r.findBase(r.owner, r.recipe.Base); err != nil {
		return err
	}
	r.build.Parent = r.base.parent
	if r.cfg, err = r.parentConfig(r.owner, r.build); err != nil {
		return err
	}
	if err := cmp.Or(r.disk.admit(r.owner.name, 0), r.shelf.change(ctx, r.built.ID, r.makeWay)); err != nil {
		return err
	}
	leave, err := r.admission.admit(ctx, r.owner, r.demandOf(r.cfg))
	if err != nil {
		return err
	}
	r.leave = sync.OnceFunc(leave)
	r.undo = append(r.undo, r.leave)
	return r.shelf.change(ctx, r.built.ID, r.claim)
}

func waitingBuild(t *Built, id string) (*Build, error) {
	b := t.Build(id)
	if b == nil {
		return nil, errNoBuild()
	} else if b.Status != BuildWaiting {
		return nil, errdefs.Invalidf("the build's status is %s, so it cannot start; ask for a new one", b.Status)
	}
	return b, nil
}

// makeWay stops the builds that this one replaces, which may free its place.
func (r *run) makeWay(t *Built) error {
	if _, err := waitingBuild(t, r.build.ID); err != nil {
		return err
	}
	for _, other := range t.Builds {
		if other.Status == BuildBuilding && slices.ContainsFunc(other.Tags, func(tag string) bool { return slices.Contains(r.build.Tags, tag) }) {
			other.fail("", "the build was stopped, since a later one of the same template and tag has started")
		}
	}
	return r.checkStorage(r.caller, r.shelf, 0)
}

func (r *run) claim(t *Built) error {
	b, err := waitingBuild(t, r.build.ID)
	if err != nil {
		return err
	}
	lock, err := lockfile.Own(r.shelf.path(runningFolder, b.ID))
	if err != nil {
		return storageError(err)
	}
	r.undo = append(r.undo, func() { _ = lockfile.Remove(lock) }) // a sweep removes one that stays
	file, err := os.OpenFile(r.shelf.path(logsFolder, b.ID), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return storageError(err)
	}
	r.undo, r.log = append(r.undo, func() { file.Close() }), &buildLog{file: file, step: StepBase}
	r.build.Status, r.build.Updated = BuildBuilding, time.Now().UTC()
	*b = *r.build
	return nil
}

// finish runs the build, and records its end.
func (r *run) finish() {
	defer r.release()
	ctx, cancel := context.WithTimeoutCause(r.draining, buildTimeout, errdefs.Invalidf("the build took more than an hour; do less in it, and build the rest from this template"))
	defer cancel()
	go r.watch(ctx, cancel)
	r.lowerLimits()
	err := r.makeImage(ctx)
	r.leave()
	if err == nil {
		err = r.tryOut(ctx)
	}
	if err != nil && r.draining.Err() != nil {
		err = errors.New(cutOff)
	} else if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	r.Service.log.Info("build ended", "tenant", r.owner.name, "template", r.built.Name, "build", r.build.ID, "base", r.base.image, "ready", err == nil)
	if err := r.record(err); err != nil && !errors.Is(err, ErrNoTemplate) {
		r.Service.log.Error("the end of a build could not be recorded", "tenant", r.owner.name, "build", r.build.ID, "error", err)
	}
	r.sweepShelf(r.shelf.id)
	collectImages()
}

// lowerLimits makes the build's figures those that hold, and says so where they are less than was asked for.
func (r *run) lowerLimits() {
	b, limits := r.build, r.cfg.Limits
	if b.CPUs > limits.CPUs || b.Memory > limits.Memory {
		r.log.note(slog.LevelWarn, "the operator's template %s allows less than was asked for, so the build and its sandboxes get CPUs: %g, memory: %s",
			b.Parent, limits.CPUs, quantity.FormatSize(limits.Memory))
	}
	b.CPUs, b.Memory = min(b.CPUs, limits.CPUs), min(b.Memory, limits.Memory)
}

// watch calls stop once the record no longer has the build as running. Any server may have changed it.
func (r *run) watch(ctx context.Context, stop func()) {
	for retry.Sleep(ctx, watchEvery) == nil {
		t, err := r.shelf.decode(r.built.ID)
		if err == nil && !r.isWanted(t) {
			stop()
		}
	}
}

func (r *run) isWanted(t *Built) bool {
	return t != nil && t.Build(r.build.ID) != nil && t.Build(r.build.ID).Status == BuildBuilding
}

// tryOut starts one sandbox from the build, if that has a start command or a ready command.
func (r *run) tryOut(ctx context.Context) error {
	if len(r.build.Start)+len(r.build.Ready) == 0 {
		return nil
	}
	r.log.note(slog.LevelInfo, "trying the start command and the ready command")
	cfg, err := r.configOf(r.owner, &r.origin)
	if err != nil {
		return err
	}
	cfg.notReady = func(output string) { r.log.note(slog.LevelInfo, "not ready yet. %s", output) }
	sb, _, err := r.createFrom(ctx, r.caller, cfg, &config.Request{}, hasTurn)
	if err != nil {
		return err
	}
	return sb.destroy(endedBy(r.caller, reasonDestroyed, "the sandbox was destroyed once it had shown that its build starts"))
}

// record ends the build, with failure or as ready, unless it has been stopped.
func (r *run) record(failure error) error {
	return r.shelf.change(context.Background(), r.built.ID, func(t *Built) error {
		if !r.isWanted(t) {
			return nil
		}
		b := t.Build(r.build.ID)
		if failure = cmp.Or(failure, t.checkRoom(b.Tags)); failure != nil {
			why := plainText(errdefs.Spelling(config.Key).Message(failure))
			r.log.note(slog.LevelError, "%s", why)
			b.fail(r.log.step, why)
			b.Partial = r.stored
			return nil //nolint:nilerr // the failure is what is recorded
		}
		r.log.note(slog.LevelInfo, "the build is ready")
		*b = *r.build
		b.Status, b.Updated = BuildReady, time.Now().UTC()
		t.Updated = b.Updated
		t.assign(b, b.Tags)
		return nil
	})
}
