package sable

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable/internal/driver"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// standBy starts Python, in a sandbox that has run nothing, to wait for the first call.
func (s *Sandbox) standBy(ctx context.Context, preload []string) error {
	call := s.pythonAhead(driver.Standby(s.library(), preload), s.env)
	var standby wire.Standby
	if err := s.ask(ctx, &wire.Request{Op: wire.OpStandby, Call: call}, &standby); err != nil {
		return err
	}
	s.preload = preload
	if forked, ok := s.instance.(wall.Forked); ok {
		return forked.CheckFork(standby.PID)
	}
	return nil
}

func (s *Sandbox) pythonAhead(args []string, env map[string]string) *wire.Call {
	return &wire.Call{
		Argv: s.interpreter(Python, args), Env: environ(env), Dir: wire.Text(s.toGuest("")), Library: string(Python),
	}
}

// parents keeps a pool's parent, and replaces one that has died or whose folders have been replaced.
type parents struct {
	forker wall.Forker // nil if the pool does not fork
	python *wire.Call
	image  string

	renewing sync.Mutex
	failed   time.Time

	mu      sync.Mutex
	current wall.Parent
	plan    wall.Plan // current's
	closed  bool
}

// retryParent is the pause after a parent could not be started.
const retryParent = 10 * time.Second

// begin starts the first parent, for sandboxes like model.
func (ps *parents) begin(ctx context.Context, forker wall.Forker, model *Sandbox, preload []string) error {
	// Its variables leave out those of the network, which differ between sandboxes.
	ps.python = model.pythonAhead(driver.Parent(model.library(), preload), baseEnv(&model.spec, &model.plan, &model.info))
	ps.forker, ps.image = forker, model.isolation.Image
	err := ps.start(ctx, model.plan)
	if err != nil {
		ps.forker = nil
	}
	return err
}

func (ps *parents) start(ctx context.Context, plan wall.Plan) error {
	plan.ID, plan.Image = newID(), ps.image
	parent, err := ps.forker.StartParent(ctx, &plan, ps.python)
	if err != nil {
		return err
	}
	ps.mu.Lock()
	if !ps.closed {
		parent, ps.current, ps.plan = ps.current, parent, plan
	}
	ps.mu.Unlock()
	if parent != nil {
		return parent.Close()
	}
	return nil
}

// serving returns the parent if it can make plan's sandbox, or else nil.
func (ps *parents) serving(plan *wall.Plan) wall.Parent {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	sameFolder := func(a, b mounts.Mount) bool { return a.Request == b.Request && a.ID == b.ID }
	if ps.current == nil || gone(ps.current) || !ps.current.Serves(plan) ||
		!slices.EqualFunc(plan.Mounts, ps.plan.Mounts, sameFolder) || !reflect.DeepEqual(plan.Python, ps.plan.Python) {
		return nil
	}
	return ps.current
}

// renew is serving for the pool's own plan, and starts a new parent if need be.
// If that fails, sandboxes start their own Python for a while.
func (ps *parents) renew(ctx context.Context, plan *wall.Plan) wall.Parent {
	ps.renewing.Lock()
	defer ps.renewing.Unlock()
	ps.mu.Lock()
	closed := ps.closed
	ps.mu.Unlock()
	if ps.forker != nil && !closed && ps.serving(plan) == nil && time.Since(ps.failed) > retryParent && ps.start(ctx, *plan) != nil {
		ps.failed = time.Now()
	}
	return ps.serving(plan)
}

func (ps *parents) close() (err error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.current != nil {
		err = ps.current.Close()
	}
	ps.current, ps.closed = nil, true
	return err
}

func gone(parent wall.Parent) bool {
	select {
	case <-parent.Done():
		return true
	default:
		return false
	}
}
