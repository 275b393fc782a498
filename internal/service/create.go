package service

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/inner"
)

// Create makes a sandbox, once the tenant's quota and the machine have room.
func (s *Service) Create(ctx context.Context, c Caller, setup *api.Setup) (*Box, error) {
	b, paced, err := s.create(ctx, c, setup, false)
	if err == nil {
		paced()
	}
	return b, err
}

// create returns with the tenant's turn, which paced gives up. A held sandbox is never idle.
func (s *Service) create(ctx context.Context, c Caller, setup *api.Setup, held bool) (_ *Box, paced func(), err error) {
	t := s.tenant(c.Tenant)
	if err := checkSetup(setup); err != nil {
		return nil, nil, err
	}
	plan, err := s.blueprint(t, setup)
	if err != nil {
		return nil, nil, err
	}
	if script := setup.Script; script != nil {
		if err := inner.AddScriptDeps(&plan.Spec, sable.Code{Source: script.Code, Language: script.Language}); err != nil {
			plan.done()
			return nil, nil, err
		}
	}
	b := &Box{service: s, tenant: t, template: plan.Template, limits: plan.Limits, labels: setup.Labels}
	if paced, err = s.open(ctx, b, plan); err != nil {
		return nil, nil, err
	}
	release := b.begin()
	if err = b.writeFiles(ctx, setup.Files); err == nil {
		err = ctx.Err() // nobody would learn its ID
	}
	if err != nil {
		paced()
		return nil, nil, errors.Join(err, b.Destroy())
	}
	if !held {
		release()
	}
	return b, paced, nil
}

// open admits and starts b's sandbox. On success, b.release undoes all but the sandbox itself.
func (s *Service) open(ctx context.Context, b *Box, plan *Blueprint) (paced func(), err error) {
	undo := []func(){plan.done}
	b.release = func() {
		for _, step := range slices.Backward(undo) {
			step()
		}
	}
	defer func() {
		if err != nil {
			b.release()
		}
	}()
	if !s.join() {
		return nil, ErrDraining()
	}
	undo = slices.Insert(undo, 0, s.alive.Done)
	ctx, cancel := Until(ctx, s.closed)
	defer cancel()
	leave, err := s.admission.admit(ctx, b.tenant, plan.Limits.Memory)
	if err != nil {
		return nil, err
	}
	undo = append(undo, leave)
	if paced, err = s.pace(ctx, b.tenant); err != nil {
		return nil, err
	}
	b.pooled = s.usePool(b.tenant, plan)
	spec, begun := plan.SpecFor(b.tenant.name), time.Now()
	spec.Recorder = counting{spec.Recorder, s.stats.calls}
	open := plan.Open
	if open == nil {
		open = sable.Open
	}
	if b.sandbox, err = open(ctx, plan.Backend, spec); err != nil {
		paced()
		return nil, err
	}
	s.stats.start.Since(begun, b.tenant.name, b.template)
	return paced, nil
}

// join counts one more in alive, unless the service is draining.
func (s *Service) join() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() != nil {
		return false
	}
	s.alive.Add(1)
	return true
}
