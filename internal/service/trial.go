package service

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sable/sable"
)

// tryPatience is how long a start waits to hear that its templates work. A pull takes longer.
const tryPatience = 15 * time.Second

// tryTemplates starts a sandbox of each template, so that the operator hears of
// a fault before a tenant does. The first also sweeps up what a killed server left.
// A machine's fault may pass, so it stops the server only if no template works.
func (s *Service) tryTemplates(ctx context.Context) error {
	outcomes := make(chan error, len(s.templates))
	for _, t := range s.templates {
		s.alive.Go(func() { outcomes <- s.try(t) })
	}
	var failures []error
	patience := time.After(tryPatience)
	for range s.templates {
		select {
		case err := <-outcomes:
			if errors.As(err, new(badTemplate)) {
				return err
			} else if err != nil {
				failures = append(failures, err)
			}
		case <-patience:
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

// badTemplate is a failure that trying again cannot mend.
type badTemplate struct{ error }

func (s *Service) try(t *template) error {
	spec := t.SpecFor("")
	if len(spec.Packages.Pip)+len(spec.Packages.NPM) > 0 { // this start may install them
		if spec.Progress = (logWriter{s.log.With("template", t.Template)}); s.journal != nil {
			spec.Recorder = s.journal
		}
	}
	box, err := s.openOnce(t, spec)
	switch {
	case err == nil:
		isolation := box.Isolation()
		s.log.Info("template is ready", "template", t.Template, "backend", isolation.Backend, "level", isolation.Level, "image", isolation.Image)
		for _, w := range isolation.Weakened {
			s.log.Warn("a guard is weakened", "template", t.Template, "guard", w.Guard, "held_by", w.HeldBy, "detail", w.Detail)
		}
		return box.Close()
	case errors.Is(err, sable.ErrInvalid), errors.Is(err, sable.ErrUnsupported):
		return badTemplate{t.source.Errorf("%w", err)}
	case strings.Contains(err.Error(), "--strict"):
		err = fmt.Errorf("%w (a server is strict unless it has --strict=false, or the template lists the guard in accept_weakened)", err)
	}
	if s.closed.Err() == nil {
		s.log.Error("template cannot start", "template", t.Template, "error", err)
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
