package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/config"
)

// readyTimeout is how long a new sandbox may take to become ready.
const readyTimeout = 10 * time.Minute

// origin is the build that a sandbox comes from.
type origin struct {
	shelf *shelf
	built *Built
	build *Build
}

// builtConfig returns the config of a sandbox from one of the tenant's own templates, or nil if it has none of that name.
func (s *Service) builtConfig(t *tenant, reference string) (*SandboxConfig, error) {
	from, err := s.findOrigin(t, reference)
	if from == nil {
		return nil, err
	}
	return s.configOf(t, from)
}

// findOrigin returns nil, and no error, if the tenant has no such template.
func (s *Service) findOrigin(t *tenant, reference string) (*origin, error) {
	c := Caller{Tenant: t.name}
	sh, built, err := s.findBuilt(c, reference)
	if errors.Is(err, ErrNoTemplate) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	ref, _ := ParseReference(c, reference) // it has been read before
	b := built.Tagged(ref.Tag)
	if b == nil {
		return nil, errNoTag(built, ref.Tag)
	}
	return &origin{sh, built, b}, nil
}

// parentConfig returns the policy of a build and of its sandboxes, which is today's of one of the config's templates.
// It lacks what is made for that template's own image: a tenant's image must not run in the installer, whose network is wider.
func (s *Service) parentConfig(t *tenant, b *Build) (*SandboxConfig, error) {
	if !slices.Contains(t.entry.Templates, b.Parent) {
		return nil, errdefs.Classf(ErrForbidden, "the template was built under %s, which you may no longer use; build it again", b.Parent)
	}
	parent, err := s.withRoot(s.templates[b.Parent])
	if err != nil {
		return nil, errdefs.Classf(err, "a built template needs a writable root: %w", err)
	}
	cfg := s.granted(t, parent)
	cfg.from, cfg.Backend = nil, s.templates[b.Parent].chosenBackend()
	cfg.Spec.Python, cfg.Spec.Packages, cfg.Spec.Build, cfg.Spec.Setup = "", sable.Packages{}, nil, nil
	cfg.Limits, err = b.within(cfg.Limits)
	return &cfg, err
}

// within lowers limits to the build's.
func (b *Build) within(limits config.Limits) (config.Limits, error) {
	var lower config.Limits
	lower.CPUs, lower.Memory = min(b.CPUs, limits.CPUs), min(b.Memory, limits.Memory)
	return limits.Narrow(lower)
}

// BuildLimits returns those that a sandbox from the build would get. They are zero if it could have none.
func (s *Service) BuildLimits(c Caller, b *Build) config.Limits {
	t := s.tenant(c.Tenant)
	parent, err := s.template(t, cmp.Or(b.Parent, t.entry.BuildTemplate))
	if err != nil {
		return config.Limits{}
	}
	limits, _ := b.within(parent.Limits) // the build has been refused if this fails
	return limits
}

// configOf holds the build's image until the config's Done.
func (s *Service) configOf(t *tenant, from *origin) (*SandboxConfig, error) {
	cfg, err := s.parentConfig(t, from.build)
	if err != nil {
		return nil, err
	}
	cfg.origin, cfg.Spec.User = from, from.build.User
	held, err := from.holdImage()
	if err != nil {
		return nil, err
	}
	cfg.Spec.Image, cfg.Done = held.Name, held.Release
	return cfg, nil
}

// noteSpawn counts a sandbox. That is no reason to refuse one.
func (from *origin) noteSpawn(ctx context.Context) {
	_ = from.shelf.change(ctx, from.built.ID, func(t *Built) error {
		t.Spawns, t.LastSpawned = t.Spawns+1, time.Now().UTC()
		return nil
	})
}

// startUp runs the start command of a sandbox's build, and waits for its ready command.
// notReady, if not nil, is told what that printed when it first failed.
func (sb *Sandbox) startUp(ctx context.Context, settings *Settings, notReady func(output string)) error {
	if len(settings.Start)+len(settings.Ready) == 0 {
		return nil
	}
	home, err := sb.Home(ctx, "")
	if err != nil {
		return err
	}
	options := sable.Options{Dir: cmp.Or(settings.Dir, home), Env: settings.Env, SkipEarlier: true}
	late := errdefs.Invalidf("the template's ready command did not succeed in %d minutes; mend it or the start command, and build again", readyTimeout/time.Minute)
	ctx, cancel := context.WithTimeoutCause(ctx, readyTimeout, late)
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	failure := func() error { return nil }
	if len(settings.Start) > 0 {
		request := CommandRequest{Command: sable.Command{Argv: settings.Start, Options: options}}
		request.Stdin = strings.NewReader("")
		start, err := sb.Start(ctx, request)
		if err != nil {
			return err
		}
		failure = start.failure
		go func() {
			<-start.Done()
			if err := start.failure(); err != nil {
				stop(err)
			}
		}()
	}
	if len(settings.Ready) > 0 {
		options.Timeout = min(sb.Limits.MaxTimeout, readyTimeout)
		err = retry.Policy{First: 50 * time.Millisecond, Longest: 2 * time.Second}.Do(ctx, func() error {
			result, err := sb.Exec(ctx, sable.Command{Argv: settings.Ready, Options: options}, nil)
			if err != nil || result.Status == sable.StatusOK {
				return retry.Stop(err)
			}
			if notReady != nil && ctx.Err() == nil {
				notReady(endOfOutput(result))
				notReady = nil
			}
			return late
		})
	}
	return cmp.Or(failure(), context.Cause(ctx), err)
}

// failure is nil unless a start command has ended badly.
func (c *Command) failure() error {
	if c.Running() {
		return nil
	}
	result, err := c.Wait()
	if err != nil || result.Status == sable.StatusOK {
		return err
	}
	return errdefs.Invalidf("the template's start command failed with status %d; mend it, and build again. %s", result.ExitCode, endOfOutput(result))
}

func endOfOutput(r *sable.Result) string {
	text := strings.TrimSpace(r.Stdout + r.Stderr + "\n" + r.Hint)
	return plainText(text[max(len(text)-1000, 0):])
}
