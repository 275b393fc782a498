package sable

import (
	"context"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

// ErrPaused means that the sandbox must be resumed first. It matches [ErrInvalid].
var ErrPaused = errdefs.Invalidf("the sandbox is paused; resume it first")

// Pause stops all the code where it is. It keeps its memory, and the timeouts of
// running calls stand still. Until Resume, new calls, connections, StopInterpreter, signals
// other than SIGKILL, and file calls that read contents or change anything fail
// with [ErrPaused]. Pausing a paused sandbox does nothing.
func (s *Sandbox) Pause(ctx context.Context) error {
	asked, err := s.setPaused(ctx, true, EventPaused, protocol.OpPause)
	if asked && err != nil { // the guest may have stopped some of the processes
		_ = s.Resume(ctx)
	}
	return err
}

// Resume lets paused code go on. Resuming a running sandbox does nothing.
func (s *Sandbox) Resume(ctx context.Context) error {
	_, err := s.setPaused(ctx, false, EventResumed, protocol.OpResume)
	return err
}

// Paused reports whether the sandbox is paused. One that has ended is not.
func (s *Sandbox) Paused() bool { return s.paused.Load() && s.Err() == nil }

// setPaused reports whether it asked the guest for a change.
func (s *Sandbox) setPaused(ctx context.Context, paused bool, kind EventKind, op protocol.Op) (asked bool, err error) {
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
	// After a cancel the host would not know which state the guest is in.
	return true, s.guest.Ask(context.WithoutCancel(ctx), &protocol.Request{Op: op}, nil)
}
