package service

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config"
)

// Create makes a sandbox, once the tenant's quota and the machine have room.
func (s *Service) Create(ctx context.Context, c Caller, request *config.Request) (*Sandbox, error) {
	sb, endTurn, err := s.create(ctx, c, request, s.takeTurn)
	if err != nil {
		return nil, err
	}
	endTurn()
	sb.addUses(-1)
	return sb, nil
}

// create returns a sandbox that is in use, and so never idle. Once the sandbox
// is admitted it calls turn, and the caller must end that turn with endTurn.
func (s *Service) create(ctx context.Context, c Caller, request *config.Request, turn turnFunc) (*Sandbox, func(), error) {
	if err := errors.Join(checkEnv(request.Env), checkLabels(request.Labels), checkFiles(request.Files)); err != nil {
		return nil, nil, err
	}
	cfg, err := s.configFor(s.tenant(c.Tenant), request)
	if err != nil {
		return nil, nil, err
	}
	sb, endTurn, err := s.createFrom(ctx, c, cfg, request, turn)
	if err == nil && cfg.origin != nil {
		cfg.origin.noteSpawn(ctx)
	}
	return sb, endTurn, err
}

// createFrom is create for a request that cfg has been narrowed by.
func (s *Service) createFrom(ctx context.Context, c Caller, cfg *SandboxConfig, request *config.Request, turn turnFunc) (_ *Sandbox, endTurn func(), err error) {
	t := s.tenant(c.Tenant)
	cfg.Spec.TrackHome = request.TrackHome
	if request.Script != nil {
		if err := cfg.Spec.AddScriptDeps(*request.Script); err != nil {
			cfg.done()
			return nil, nil, err
		}
	}
	sb := &Sandbox{Template: cfg.Template, Limits: cfg.Limits, Labels: map[string]string{}, service: s, tenant: t, expirySetBy: c}
	if cfg.origin != nil {
		sb.origin, sb.Template = *cfg.origin, cfg.origin.built.Name
	}
	maps.Copy(sb.Labels, request.Labels)
	if endTurn, err = s.open(ctx, sb, cfg, turn); err != nil {
		return nil, nil, err
	}
	sb.begin()
	if err = sb.writeFiles(ctx, request.Files); err == nil && cfg.origin != nil {
		err = sb.startUp(ctx, &cfg.origin.build.Settings, cfg.notReady)
	}
	if err == nil {
		err = ctx.Err() // nobody would learn its ID
	}
	if err != nil {
		endTurn()
		return nil, nil, errors.Join(err, sb.Destroy(c))
	}
	return sb, endTurn, nil
}

// open admits and starts sb's sandbox. On success, sb.release undoes all but the sandbox itself.
func (s *Service) open(ctx context.Context, sb *Sandbox, cfg *SandboxConfig, turn turnFunc) (endTurn func(), err error) {
	undo := []func(){cfg.done}
	sb.release = func() {
		for _, step := range slices.Backward(undo) {
			step()
		}
	}
	defer func() {
		if err != nil {
			sb.release()
		}
	}()
	if !s.addAlive() {
		return nil, ErrDraining
	}
	undo = slices.Insert(undo, 0, s.alive.Done)
	ctx, cancel := Until(ctx, s.closed)
	defer cancel()
	if err := s.disk.admit(sb.tenant.name, 0); err != nil {
		return nil, err
	}
	leave, err := s.admission.admit(ctx, sb.tenant, s.demandOf(cfg))
	if err != nil {
		return nil, err
	}
	undo = append(undo, leave)
	if endTurn, err = turn(ctx, sb.tenant); err != nil {
		return nil, err
	}
	sb.pooled = s.usePool(ctx, sb.tenant, cfg)
	spec, begun := cfg.SpecFor(sb.tenant.name), time.Now()
	spec.Recorder = s.guardRecorder(spec.Recorder)
	if sb.sandbox, err = sable.Open(ctx, cfg.Backend, spec); err != nil {
		endTurn()
		return nil, err
	}
	s.Metrics.StartSeconds.WithLabelValues(sb.tenant.name, cfg.Template).Observe(time.Since(begun).Seconds())
	return endTurn, nil
}

// guardRecorder counts a sandbox's calls, and keeps its records from filling the disk.
func (s *Service) guardRecorder(next sable.Recorder) sable.Recorder {
	if s.journal != nil {
		next = &diskGate{next: next, service: s}
	}
	return callCounter{next, s.Metrics}
}

// addAlive counts one more in alive, unless the service is draining.
func (s *Service) addAlive() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() != nil {
		return false
	}
	s.alive.Add(1)
	return true
}
