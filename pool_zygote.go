package sable

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/interp"
)

// zygoteKeeper keeps a pool's zygote, and replaces one that has died or whose folders have been replaced.
type zygoteKeeper struct {
	forker   backend.Forker // nil if the pool does not fork
	python   *protocol.Call
	image    string
	progress io.Writer

	renewing sync.Mutex
	failed   time.Time

	mu      sync.Mutex
	current backend.Zygote
	plan    backend.Plan // current's
}

// retryZygote is the pause after a zygote could not be started.
const retryZygote = 10 * time.Second

// begin starts the first zygote, for sandboxes like model.
func (k *zygoteKeeper) begin(ctx context.Context, forker backend.Forker, model *Sandbox, preload []string) error {
	// Each fork replaces the variables that are its sandbox's own, such as the placeholders of secrets.
	k.python = model.pythonAhead(interp.Zygote(model.library(), preload))
	k.forker, k.image, k.progress = forker, model.isolation.Image, model.plan.Progress
	err := k.start(ctx, model.plan)
	if err != nil {
		k.forker = nil
	}
	return err
}

func (k *zygoteKeeper) start(ctx context.Context, plan backend.Plan) error {
	plan.ID, plan.Image, plan.Progress = newID(), k.image, k.progress
	zygote, err := k.forker.StartZygote(ctx, &plan, k.python)
	if err != nil {
		return err
	}
	if old := k.replace(zygote, plan); old != nil {
		return old.Close()
	}
	return nil
}

// serving returns the zygote if it can make plan's sandbox, or else nil.
func (k *zygoteKeeper) serving(plan *backend.Plan) backend.Zygote {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.current == nil || gone(k.current) || !k.current.Serves(plan) ||
		!slices.EqualFunc(plan.Mounts, k.plan.Mounts, sameFolder) || !reflect.DeepEqual(plan.Python, k.plan.Python) ||
		!reflect.DeepEqual(plan.Installed, k.plan.Installed) {
		return nil
	}
	return k.current
}

// renew is like serving, for the pool's own plan. If there is no suitable zygote it starts one in the background, within
// ctx, and returns nil: until that is ready, each sandbox starts its own Python.
func (k *zygoteKeeper) renew(ctx context.Context, plan *backend.Plan) backend.Zygote {
	if zygote := k.serving(plan); zygote != nil || k.forker == nil || !k.renewing.TryLock() {
		return zygote
	}
	go func(plan backend.Plan) {
		defer k.renewing.Unlock()
		if ctx.Err() != nil || k.serving(&plan) != nil || time.Since(k.failed) < retryZygote {
			return
		}
		if err := k.start(ctx, plan); err != nil && ctx.Err() == nil {
			k.failed = time.Now()
			sayUnforked(k.progress, err)
		}
	}(*plan)
	return nil
}

func sayUnforked(progress io.Writer, why error) {
	fmt.Fprintf(progress, "each sandbox starts its own Python, since none can be forked: %v\n", why)
}

// close must come after the end of renew's context.
func (k *zygoteKeeper) close() (err error) {
	k.renewing.Lock()
	defer k.renewing.Unlock()
	if old := k.replace(nil, backend.Plan{}); old != nil {
		err = old.Close()
	}
	return err
}

func (k *zygoteKeeper) replace(zygote backend.Zygote, plan backend.Plan) (old backend.Zygote) {
	k.mu.Lock()
	defer k.mu.Unlock()
	old, k.current, k.plan = k.current, zygote, plan
	return old
}

func gone(zygote backend.Zygote) bool {
	select {
	case <-zygote.Done():
		return true
	default:
		return false
	}
}
