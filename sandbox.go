package sable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/pauseclock"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/filesync"
	"github.com/sable/sable/internal/host/project"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
)

// Sandbox runs one owner's code until it is closed. It is safe for concurrent use.
type Sandbox struct {
	*startedGuest
	kept
	spec          Spec
	plan          backend.Plan
	env           map[string]string
	account       protocol.Account // of the user who runs the calls that name nobody
	preload       []string
	guest         *guestclient.Client
	egress        *sandboxEgress
	earlier       *earlierReader
	copies        *filesync.Syncer
	gateSteps     gateSteps
	packageLayers packageLayers
	settings      *project.Settings // see projectSettings

	lateRoots      []string // see trackMore, which for a pool's sandbox comes after the start
	mayLoadCopies  bool     // Python may load some of the image's files that were copied in, which a zygote lacks
	randomHashSeed bool     // Python chooses its own; see withHashSeed

	lastCall atomic.Uint64
	quiet    atomic.Bool // the last call left no process
	pausing  sync.Mutex  // held through a pause or a resume
	paused   atomic.Bool
	clock    pauseclock.Clock // of the calls' deadlines
	editing  sync.Mutex       // held through an Edit
	turns    sync.Map         // of interpreter name to a channel that is full while it runs a cell

	mu      sync.Mutex
	closure *Closure      // nil until the sandbox is being closed
	entered int           // operations so far
	active  int           // operations in progress
	idle    chan struct{} // closed once closing and none is active

	ending     sync.Once
	ended      chan struct{}
	cause      error // why it ended; these four are valid once ended is closed
	oom        bool
	starved    bool // it was killed below its limit, since the machine had no memory left
	destroyErr error

	close func() error
}

// discard destroys a sandbox that no caller has had.
func (s *Sandbox) discard() error {
	s.lose(Closure{}.Err())
	s.copies.Close()
	s.egress.gateway.Close()
	return errors.Join(s.destroyErr, s.closeGate(), s.releaseKept())
}

// ID names the sandbox in results and in the audit log.
func (s *Sandbox) ID() string { return s.plan.ID }

// Isolation describes what separates the sandbox from the host.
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

// shutDown is the work of Close, which runs it once.
func (s *Sandbox) shutDown() error {
	ctx := context.Background()
	s.mu.Lock()
	why, busy := s.closure, s.active > 0
	settled := s.entered == 1 && s.quiet.Load() // nothing can have changed since the one call
	s.mu.Unlock()

	var copyErr error
	if busy || s.spec.Recorder != nil && !settled || s.copies != nil {
		// A failure here is the sandbox's loss, which is recorded below.
		lost := errors.Is(s.finish(ctx), ErrLost)
		await(s.earlier.done, stopGrace) // the guest has closed that stream
		await(s.idle, time.Second)       // for the results of the calls that were killed
		if !lost {                       // while a recorder can still read the files
			copyErr = s.settleFolders(ctx)
		}
	}
	s.lose(why.Err())
	s.copies.Close()
	s.egress.gateway.Close()
	await(s.idle, stopGrace) // only a caller's own reader or writer can hold this up
	<-s.earlier.done
	gateErr := s.closeGate()
	event := &Event{Kind: EventClosed, Closure: why}
	if !errors.As(s.cause, new(closedError)) {
		event.Err = s.cause
	}
	return errors.Join(copyErr, gateErr, s.destroyErr, s.record(ctx, event), s.releaseKept())
}

// await returns when done is closed, or after limit.
func await(done <-chan struct{}, limit time.Duration) {
	select {
	case <-done:
	case <-time.After(limit):
	}
}

// finish kills all the code and records the last changes to files.
func (s *Sandbox) finish(ctx context.Context) error {
	listed, err := s.guest.List(ctx, &protocol.Request{Op: protocol.OpFinish}, func(batch []protocol.Entry) error {
		return s.recordChanges(ctx, "", s.changes(batch))
	})
	if err != nil {
		return err
	}
	return s.recordPartial(ctx, "", listed)
}

// enter registers an operation until leave, so that Close waits for its records.
func (s *Sandbox) enter() error {
	if s.Paused() {
		return ErrPaused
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
	if s.closure != nil {
		return s.closure.Err()
	}
	s.entered++
	s.active++
	return nil
}

func (s *Sandbox) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active--
	if s.active == 0 && s.closure != nil {
		close(s.idle)
	}
}

// lose destroys the sandbox, and returns when it is gone. Only the first cause is kept.
func (s *Sandbox) lose(cause error) {
	s.ending.Do(func() {
		s.egress.gateway.Cut()
		s.cause = cause
		if !errors.As(cause, new(closedError)) {
			last := s.instance.Postmortem()
			detail := ""
			s.oom, s.starved = last.OOM, last.Starved
			if s.oom {
				detail = " (out of memory)"
			} else if s.starved {
				detail = " (the machine ran out of memory)"
			} else if last.Log != "" {
				detail = " (" + termsafe.Line(last.Log, 500) + ")"
			}
			s.cause = errdefs.Lost{Cause: fmt.Errorf("the sandbox was lost: %w%s", cause, detail)}
		}
		s.destroyErr = s.instance.Destroy()
		s.packageLayers.release()
		s.cache.Release()
		s.guest.Close()
		close(s.ended)
	})
}
