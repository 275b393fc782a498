package sable

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/inner/hook"
	"github.com/sable/sable/internal/mirror"
	"github.com/sable/sable/internal/review"
	"github.com/sable/sable/internal/runclock"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// heartbeat is how long the guest outlives a host that has fallen silent.
const heartbeat = time.Minute

// Sandbox runs one owner's code until it is closed. It is safe for concurrent use.
type Sandbox struct {
	*walled
	spec    Spec
	plan    wall.Plan
	env     map[string]string
	preload []string
	session *yamux.Session
	outlet  *outlet
	copies  *mirror.Mirror
	draft   *review.Draft
	layers  layers

	lastCall    atomic.Uint64
	quiet       atomic.Bool // the last call left no process
	homeTracked atomic.Bool
	pausing     sync.Mutex // held through a pause or a resume
	paused      atomic.Bool
	clock       runclock.Clock // of the calls' deadlines
	turns       sync.Map       // of interpreter name to a channel that holds its one turn

	mu      sync.Mutex
	closing bool
	entered int           // operations so far
	active  int           // operations in progress
	idle    chan struct{} // closed once closing and none is active

	ending     sync.Once
	ended      chan struct{}
	cause      error // why it ended; these three are valid once ended is closed
	oom        bool
	destroyErr error

	close func() error
}

var errClosed = fault.Lostf("the sandbox is closed; open a new one")

// discard destroys a sandbox that no caller has had.
func (s *Sandbox) discard() error {
	s.lose(errClosed)
	s.copies.Close()
	s.outlet.gateway.Close()
	return errors.Join(s.destroyErr, s.draft.Release())
}

// ID names the sandbox in results and in the audit log.
func (s *Sandbox) ID() string { return s.plan.ID }

// Isolation describes the wall that the sandbox has.
func (s *Sandbox) Isolation() Isolation {
	isolation := s.isolation
	isolation.Weakened = slices.Clone(isolation.Weakened)
	return isolation
}

// Done is closed once the sandbox has ended, whether it was closed or lost.
func (s *Sandbox) Done() <-chan struct{} { return s.ended }

// Err is nil until Done is closed, and then says why. It matches [ErrLost].
func (s *Sandbox) Err() error {
	select {
	case <-s.ended:
		return s.cause
	default:
		return nil
	}
}

// Close kills all the code and returns when nothing of the sandbox is left. It
// may be called again, and must be called even after the sandbox was lost.
func (s *Sandbox) Close() error { return s.close() }

func (s *Sandbox) shutDown() error {
	ctx := context.Background()
	s.mu.Lock()
	s.closing = true
	busy := s.active > 0
	settled := s.entered == 1 && s.quiet.Load() // nothing can have changed since the one call
	if !busy {
		close(s.idle)
	}
	s.mu.Unlock()

	var copyErr error
	if busy || s.spec.Recorder != nil && !settled || s.copies != nil {
		// A failure here is the sandbox's loss, which is recorded below.
		lost := errors.Is(s.finish(ctx), ErrLost)
		s.awaitIdle(time.Second) // for the results of the calls that were killed
		if !lost {
			copyErr = s.copyBack(ctx)
		}
	}
	s.lose(errClosed)
	s.copies.Close()
	s.outlet.gateway.Close()
	s.awaitIdle(stopGrace) // only a caller's own reader or writer can hold this up
	event := &Event{Kind: EventClosed}
	if !errors.Is(s.cause, errClosed) {
		event.Err = s.cause
	}
	return errors.Join(copyErr, s.destroyErr, s.record(ctx, event), s.draft.Release())
}

func (s *Sandbox) awaitIdle(limit time.Duration) {
	select {
	case <-s.idle:
	case <-time.After(limit):
	}
}

// finish kills all the code and records the last changes to files.
func (s *Sandbox) finish(ctx context.Context) error {
	op, err := s.open(ctx, &wire.Request{Op: wire.OpFinish})
	if err != nil {
		return err
	}
	defer op.close()
	listed, err := op.entries(func(batch []wire.Entry) error { return s.recordChanges(ctx, "", s.changes(batch)) })
	if err != nil {
		return err
	}
	return s.recordPartial(ctx, "", listed)
}

// enter counts an operation in, so that Close waits for its records.
func (s *Sandbox) enter() error {
	if s.paused.Load() && s.Err() == nil {
		return hook.ErrPaused
	}
	return s.enterEvenIfPaused()
}

// enterEvenIfPaused is enter for what a paused sandbox allows.
func (s *Sandbox) enterEvenIfPaused() error {
	if err := s.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return errClosed
	}
	s.entered++
	s.active++
	return nil
}

func (s *Sandbox) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active--; s.active == 0 && s.closing {
		close(s.idle)
	}
}

func (s *Sandbox) keepAlive() {
	tick := time.NewTicker(heartbeat / 6)
	defer tick.Stop()
	for {
		select {
		case <-s.session.CloseChan():
			s.lose(errStreamEnded)
			return
		case <-tick.C:
			if _, err := s.session.Ping(); errors.Is(err, yamux.ErrTimeout) {
				s.lose(errSilent)
			}
		}
	}
}

var (
	errStreamEnded = errors.New("its guest ended")
	errSilent      = errors.New("its guest stopped answering")
)

// lose destroys the sandbox, and returns when it is gone. The first cause counts.
func (s *Sandbox) lose(cause error) {
	s.ending.Do(func() {
		s.outlet.gateway.Cut()
		if s.cause = cause; !errors.Is(cause, errClosed) {
			last := s.instance.Postmortem()
			detail := ""
			if s.oom = last.OOM; s.oom {
				detail = " (out of memory)"
			} else if last.Log != "" {
				detail = " (" + inert.Line(last.Log, 500) + ")"
			}
			s.cause = fault.Lostf("the sandbox was lost: %w%s; open a new one", cause, detail)
		}
		s.destroyErr = s.instance.Destroy()
		s.layers.release()
		s.session.Close()
		close(s.ended)
	})
}
