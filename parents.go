package sable

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable/internal/driver"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// parents keeps a pool's parent, and replaces one that has died or whose folders have been replaced.
type parents struct {
	forker   wall.Forker // nil if the pool does not fork
	python   *wire.Call
	image    string
	progress io.Writer

	renewing sync.Mutex
	failed   time.Time

	mu      sync.Mutex
	current wall.Parent
	plan    wall.Plan // current's
}

// retryParent is the pause after a parent could not be started.
const retryParent = 10 * time.Second

// begin starts the first parent, for sandboxes like model.
func (ps *parents) begin(ctx context.Context, forker wall.Forker, model *Sandbox, preload []string) error {
	// Its variables leave out those of the network, which differ between sandboxes.
	ps.python = model.pythonAhead(driver.Parent(model.library(), preload), baseEnv(&model.spec, &model.plan, &model.info))
	ps.forker, ps.image, ps.progress = forker, model.isolation.Image, model.plan.Progress
	err := ps.start(ctx, model.plan)
	if err != nil {
		ps.forker = nil
	}
	return err
}

func (ps *parents) start(ctx context.Context, plan wall.Plan) error {
	plan.ID, plan.Image, plan.Progress = newID(), ps.image, ps.progress
	parent, err := ps.forker.StartParent(ctx, &plan, ps.python)
	if err != nil {
		return err
	}
	if old := ps.replace(parent, plan); old != nil {
		return old.Close()
	}
	return nil
}

// serving returns the parent if it can make plan's sandbox, or else nil.
func (ps *parents) serving(plan *wall.Plan) wall.Parent {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.current == nil || gone(ps.current) || !ps.current.Serves(plan) ||
		!slices.EqualFunc(plan.Mounts, ps.plan.Mounts, sameFolder) || !reflect.DeepEqual(plan.Python, ps.plan.Python) {
		return nil
	}
	return ps.current
}

// renew is serving for the pool's own plan. If need be it has a new parent
// started, within ctx, and meanwhile sandboxes start their own Python.
func (ps *parents) renew(ctx context.Context, plan *wall.Plan) wall.Parent {
	if parent := ps.serving(plan); parent != nil || ps.forker == nil || !ps.renewing.TryLock() {
		return parent
	}
	go func(plan wall.Plan) {
		defer ps.renewing.Unlock()
		if ctx.Err() != nil || ps.serving(&plan) != nil || time.Since(ps.failed) < retryParent {
			return
		}
		if err := ps.start(ctx, plan); err != nil && ctx.Err() == nil {
			ps.failed = time.Now()
			sayUnforked(ps.progress, err)
		}
	}(*plan)
	return nil
}

func sayUnforked(progress io.Writer, why error) {
	fmt.Fprintf(progress, "each sandbox starts its own Python, since none can be forked: %v\n", why)
}

// close must come after the end of renew's context.
func (ps *parents) close() (err error) {
	ps.renewing.Lock()
	defer ps.renewing.Unlock()
	if old := ps.replace(nil, wall.Plan{}); old != nil {
		err = old.Close()
	}
	return err
}

func (ps *parents) replace(parent wall.Parent, plan wall.Plan) (old wall.Parent) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	old, ps.current, ps.plan = ps.current, parent, plan
	return old
}

func gone(parent wall.Parent) bool {
	select {
	case <-parent.Done():
		return true
	default:
		return false
	}
}
