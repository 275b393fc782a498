package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
)

// checkTimeout is how long a start waits to learn that its templates work. A pull takes longer.
const checkTimeout = 15 * time.Second

// checkTenant owns the sandboxes that check templates, so that they are made as a tenant's sandboxes are. No key can have that name.
const checkTenant = "_server"

// checkTemplates starts a sandbox of each template, so that the operator learns of
// a failure before a tenant does. The first also cleans up what a killed server left.
// A failure of the machine may pass, so it stops the server only if no template works.
func (s *Service) checkTemplates(ctx context.Context) error {
	outcomes := make(chan error, len(s.templates))
	for _, t := range s.templates {
		s.alive.Go(func() { outcomes <- s.checkTemplate(t) })
	}
	var failures []error
	deadline := time.After(checkTimeout)
	for range s.templates {
		select {
		case err := <-outcomes:
			if errors.As(err, new(badTemplate)) {
				return err
			} else if err != nil {
				failures = append(failures, err)
			}
		case <-deadline:
			s.log.Info("some templates are still starting; serving meanwhile")
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if len(failures) == len(s.templates) {
		return errors.Join(failures...)
	}
	return nil
}

// badTemplate is a failure that trying again cannot fix.
type badTemplate struct{ error }

// checkSpec returns the spec of a sandbox that checks t.
func (s *Service) checkSpec(t *template) sable.Spec {
	spec := t.SpecFor(checkTenant)
	if len(spec.Packages.Pip)+len(spec.Packages.NPM)+len(spec.Packages.Apt)+len(spec.Setup) > 0 || spec.Build != nil { // this start may install them
		spec.Progress = logWriter{s.log.With("template", t.Template)}
		if s.journal != nil {
			spec.Recorder = s.journal
		}
	}
	return spec
}

func (s *Service) warnOfWeakened(t *template, sandbox *sable.Sandbox) {
	for _, w := range sandbox.Isolation().Weakened {
		s.log.Warn("a guard is weakened", "template", t.Template, "guard", w.Guard, "held_by", w.HeldBy, "detail", w.Detail)
	}
}

func (s *Service) checkTemplate(t *template) error {
	sandbox, err := s.openOnce(t, s.checkSpec(t))
	switch {
	case err == nil:
		s.noteMemorySource(t, sandbox)
		isolation := sandbox.Isolation()
		s.log.Info("template is ready", "template", t.Template, "backend", isolation.Backend, "level", isolation.Level, "image", isolation.Image)
		t.chosen.Store(isolation.Backend)
		s.warnOfWeakened(t, sandbox)
		return sandbox.Close()
	case errors.Is(err, sable.ErrInvalid), errors.Is(err, sable.ErrUnsupported):
		return badTemplate{t.source.Errorf("%w", err)}
	case slices.Contains(errdefs.Options(err), "Strict"):
		err = fmt.Errorf("%w (a server is strict unless it runs as `sable serve --strict=false`, or the template lists the guard in accept_weakened)", err)
	}
	if s.closed.Err() == nil {
		s.log.Error("template cannot start", "template", t.Template, "error", errdefs.Spelling(config.Key).Message(err))
	}
	return t.source.Errorf("%w", err)
}

// openOnce makes a sandbox that has imported what the template preloads.
func (s *Service) openOnce(t *template, spec sable.Spec) (*sable.Sandbox, error) {
	if len(t.source.Preload) == 0 {
		return sable.Open(s.closed, t.Backend, spec)
	}
	pool, err := sable.NewPool(s.closed, t.Backend, spec, sable.PoolOptions{Size: 1, Preload: t.source.Preload, NoFork: true})
	if err != nil {
		return nil, err
	}
	defer pool.Close() // it is empty by then
	return sable.Open(s.closed, pool.Backend(), spec)
}
