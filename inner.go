package sable

import (
	"context"

	"github.com/sable/sable/internal/inner/hook"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// inner is a sandbox as package internal/inner describes it.
type inner struct{ *Sandbox }

func init() {
	hook.Unwrap = func(s *Sandbox) any { return inner{s} }
	hook.ResolveLimits = Limits.resolve
	hook.AddRequirements = (*Spec).addRequirements
	hook.AddScriptDeps = (*Spec).addScriptDeps
}

func (s inner) Paused() bool { return s.paused.Load() }

func (s inner) Pause(ctx context.Context) (bool, error) {
	changed, err := s.setPaused(ctx, true, hook.EventPaused, wire.OpPause)
	if changed && err != nil { // the guest may have stopped a part
		_, _ = s.Resume(ctx)
		return false, err
	}
	return changed, err
}

func (s inner) Resume(ctx context.Context) (bool, error) {
	return s.setPaused(ctx, false, hook.EventResumed, wire.OpResume)
}

func (s inner) setPaused(ctx context.Context, paused bool, kind EventKind, op wire.Op) (changed bool, err error) {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	if err := s.enterEvenIfPaused(); err != nil {
		return false, err
	}
	defer s.leave()
	if s.paused.Load() == paused {
		return false, nil
	}
	if err := s.record(ctx, &Event{Kind: kind}); err != nil {
		return false, err
	}
	s.paused.Store(true) // from before the code stops until it has gone on
	defer s.paused.Store(paused)
	s.clock.SetPaused(true)
	defer s.clock.SetPaused(paused)
	// A cancel would leave the two sides at odds.
	return true, s.ask(context.WithoutCancel(ctx), &wire.Request{Op: op}, nil)
}

func (s inner) Usage(ctx context.Context) (wire.Usage, error) {
	var u wire.Usage
	err := s.ask(ctx, &wire.Request{Op: wire.OpUsage}, &u)
	return wire.Usage{CPU: max(u.CPU, 0), Memory: max(u.Memory, 0), Disk: max(u.Disk, 0)}, err
}

func (s inner) TrackHome(ctx context.Context) error {
	err := s.ask(ctx, &wire.Request{Op: wire.OpTrack, Path: wire.Text(s.toGuest(wall.Home))}, nil)
	if err == nil {
		s.homeTracked.Store(true)
	}
	return err
}

func (inner) PID(p *Process) int {
	var started wire.Started
	_ = wire.Decode(p.call.started, &started) // there is none without a process
	return max(started.PID, 0)
}

func (s inner) Cell(ctx context.Context, code Code, passing map[string]string) (*Result, error) {
	return s.cell(ctx, code, passing)
}

func (s inner) Retire(ctx context.Context, language Language, interpreter string) error {
	name := interpreterName(language, interpreter)
	release, err := s.takeTurn(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	defer s.turns.Delete(name)
	return s.ask(context.WithoutCancel(ctx), &wire.Request{Op: wire.OpRetire, Interpreter: name}, nil)
}
