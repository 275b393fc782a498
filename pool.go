package sable

import (
	"context"
	"errors"
	"io"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable/internal/driver"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wall"
)

// PoolOptions say what a [Pool] does ahead.
type PoolOptions struct {
	// Size is how many sandboxes wait, each with Python started. It may be 0.
	Size int
	// Preload names modules that Python has imported before the code comes.
	Preload []string
	// NoFork starts each sandbox's Python anew. Otherwise, on the native back
	// end, each is a fork of one that the pool keeps, and they have the same
	// address layout, hash seed and whatever the modules computed on import.
	NoFork bool
}

// Pool makes sandboxes ahead of their use. Each is still used once, by one
// owner. It is safe for concurrent use.
type Pool struct {
	backend Backend
	spec    Spec // as given
	options PoolOptions

	making  chan struct{} // a place for each processor
	ctx     context.Context
	cancel  context.CancelFunc
	fillers sync.WaitGroup
	parents parents

	// These are fixed by the first sandbox.
	hasPython bool
	model     Spec // spec, with its defaults
	isolation Isolation

	mu    sync.Mutex
	ready []*offer // oldest first
	left  error    // the first failure to destroy a sandbox that nobody took
}

// offer is a sandbox that waits.
type offer struct {
	box   *Sandbox
	taken chan struct{}
}

const (
	maxPoolSize = 4096
	// makingElsewhere is how many sandboxes are made at once, if not by this machine's processors.
	makingElsewhere = 16
	// refillDelay keeps the making of the next sandbox off a short call's processors.
	refillDelay = 10 * time.Millisecond
)

// NewPool returns once it has made a sandbox from spec, so that a fault in spec
// or options shows here. ctx bounds only that. spec's Recorder is told only
// of the installing of packages. The caller must Close the pool.
func NewPool(ctx context.Context, backend Backend, spec Spec, options PoolOptions) (*Pool, error) {
	if options.Size < 0 || options.Size > maxPoolSize {
		return nil, fault.Invalidf("a pool of %d is out of range; give from 0 to %d", options.Size, maxPoolSize)
	}
	if spec.Review {
		return nil, fault.Invalidf("a view for review cannot be made ahead, since the folder may change meanwhile; open such a sandbox without a pool")
	}
	for _, name := range options.Preload {
		if err := driver.CheckModule(name); err != nil {
			return nil, err
		}
	}
	options.Preload = slices.Clone(options.Preload)
	p := &Pool{
		backend: wall.Pooled(backend, nil), spec: spec.clone(), options: options,
		making: make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	first, err := p.first(ctx)
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.spec.Progress = io.Discard
	if first.info.Elsewhere {
		p.making = make(chan struct{}, makingElsewhere)
	}
	if options.Size == 0 {
		p.discard(first)
		return p, nil
	}
	offered := p.offer(first)
	p.fillers.Go(func() { p.fill(offered) })
	for range options.Size - 1 {
		p.fillers.Go(func() { p.fill(nil) })
	}
	return p, nil
}

// Backend hands out the pool's sandboxes to [Open] and [Run]. A spec gets one
// that waits if it differs from the pool's only in Env, Recorder, Progress, or
// the limits Timeout, CPUTime and Output. Any other gets a new sandbox, as does
// every spec when none is waiting. [Auto] does not draw on a pool, so give
// [NewPool] what Auto returns.
//
// The Python that was started ahead serves a sandbox's first call, if that is
// Python code with the pool's own Env and the default Dir.
func (p *Pool) Backend() Backend { return wall.Pooled(p.backend, p) }

// Close destroys the sandboxes that wait. Those handed out live on, and
// Backend goes on working, with nothing made ahead.
func (p *Pool) Close() error {
	p.cancel()
	p.fillers.Wait()
	err := p.parents.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	return errors.Join(err, p.left)
}

// first learns from a sandbox which back end the pool has, and whether it has Python.
func (p *Pool) first(ctx context.Context) (*Sandbox, error) {
	p.model = p.spec
	plan, err := p.model.plan()
	if err != nil {
		return nil, err
	}
	box, err := launch(ctx, p.backend, p.model, plan)
	if err != nil {
		return nil, err
	}
	p.isolation = box.isolation
	var unforked error
	if forker, ok := box.backend.(wall.Forker); ok && !p.options.NoFork && !box.layers.untrusted(p.options.Preload) {
		err := p.parents.begin(ctx, forker, box, p.options.Preload)
		if p.hasPython = err == nil; p.hasPython {
			p.discard(box)
			return p.make(ctx)
		}
		unforked = err // if the fault is in a module, it shows again below
	}
	err = box.standBy(ctx, p.options.Preload)
	if p.hasPython = err == nil; p.hasPython && unforked != nil {
		sayUnforked(plan.Progress, unforked)
	}
	if p.hasPython || errors.Is(err, ErrInvalid) && len(p.options.Preload) == 0 {
		return box, nil // an image need not have Python, and then none is started ahead
	}
	return nil, errors.Join(err, box.discard())
}

// make makes a sandbox to wait in the pool.
func (p *Pool) make(ctx context.Context) (*Sandbox, error) {
	spec := p.spec
	plan, err := spec.plan()
	if err != nil {
		return nil, err
	}
	if !p.likelyLayers(&spec, &plan) { // installing is left to a caller, who hears how it goes
		return nil, fault.Unavailablef("the pool's layer of packages has been removed; try again")
	}
	return p.launch(ctx, p.parents.renew(p.ctx, &plan), spec, plan)
}

// launch makes a sandbox with Python started. parent may be nil.
func (p *Pool) launch(ctx context.Context, parent wall.Parent, spec Spec, plan wall.Plan) (*Sandbox, error) {
	backend := p.backend
	if parent != nil {
		backend = wall.Only(parent)
	}
	box, err := launch(ctx, backend, spec, plan)
	if err == nil && p.hasPython {
		if err = box.standBy(ctx, p.options.Preload); err != nil {
			return nil, errors.Join(err, box.discard())
		}
	}
	return box, err
}

// fill keeps one place in the pool filled, at first with o if that is not nil.
func (p *Pool) fill(o *offer) {
	const firstPause, longestPause = 100 * time.Millisecond, time.Minute
	for pause := firstPause; ; o = nil {
		if o == nil && p.ctx.Err() == nil {
			p.making <- struct{}{}
			if box, err := p.make(p.ctx); err == nil { // a caller who finds the pool empty meets the fault itself
				o = p.offer(box)
			}
			<-p.making
		}
		if o != nil && p.await(o) {
			pause = firstPause
			continue
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, longestPause)
		case <-p.ctx.Done():
			return
		}
	}
}

func (p *Pool) offer(box *Sandbox) *offer {
	p.mu.Lock()
	defer p.mu.Unlock()
	o := &offer{box, make(chan struct{})}
	p.ready = append(p.ready, o)
	return o
}

// await reports whether o was taken. If not, its sandbox is destroyed.
func (p *Pool) await(o *offer) bool {
	var stale <-chan time.Time
	if life := o.box.info.ShelfLife; life > 0 {
		stale = time.After(life)
	}
	select {
	case <-o.taken:
	case <-stale:
	case <-o.box.ended:
	case <-p.ctx.Done():
	}
	p.mu.Lock()
	i := slices.Index(p.ready, o)
	if i >= 0 {
		p.ready = slices.Delete(p.ready, i, i+1)
	}
	p.mu.Unlock()
	if i >= 0 {
		p.discard(o.box)
		return false
	}
	select {
	case <-o.box.ended:
	case <-time.After(refillDelay):
	}
	return true
}

// next returns nil if no sandbox waits.
func (p *Pool) next() *Sandbox {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.ready) == 0 {
		return nil
	}
	o := p.ready[0]
	p.ready = slices.Delete(p.ready, 0, 1)
	close(o.taken)
	return o.box
}

func (p *Pool) discard(box *Sandbox) {
	if err := box.discard(); err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.left == nil {
			p.left = err
		}
	}
}

// take gives a checked spec its sandbox.
func (p *Pool) take(ctx context.Context, spec Spec, plan wall.Plan) (*Sandbox, error) {
	if !p.likelyLayers(&spec, &plan) {
		return launch(ctx, p.backend, spec, plan)
	}
	own := sameWall(spec, p.model)
	if own {
		for box := p.next(); box != nil; box = p.next() {
			// A mounted folder may have gained files that must be hidden.
			if box.Err() == nil && reflect.DeepEqual(box.plan.Mounts, plan.Mounts) && reflect.DeepEqual(box.plan.Python, plan.Python) {
				return box.handTo(spec)
			}
			p.discard(box)
		}
	}
	parent := p.parents.serving(&plan)
	if own && parent == nil {
		parent = p.parents.renew(p.ctx, &plan)
	}
	if parent != nil && sameParent(spec, p.model) {
		// The parent may have just died, or the limits may be too small for its modules.
		if box, err := p.launch(ctx, parent, spec, plan); err == nil || !gone(parent) && !errors.Is(err, ErrInvalid) {
			return box, err
		}
	}
	return launch(ctx, p.backend, spec, plan)
}

// handTo applies those parts of spec that the host keeps.
func (s *Sandbox) handTo(spec Spec) (*Sandbox, error) {
	if err := s.outlet.checkEnv(spec.Env); err != nil {
		return nil, errors.Join(err, s.discard())
	}
	s.spec = spec
	s.setEnv()
	return s, nil
}

// sameWall reports whether a sandbox made from one spec can be given to the other. Both must be clones.
func sameWall(a, b Spec) bool {
	for _, s := range []*Spec{&a, &b} {
		s.Env, s.Recorder, s.Progress = nil, nil, nil
		s.Limits.Timeout, s.Limits.CPUTime, s.Limits.Output = 0, 0, 0
	}
	return reflect.DeepEqual(a, b)
}

// sameParent reports whether a Python that was started for one spec can be forked for the other.
func sameParent(a, b Spec) bool {
	return a.Tenant == b.Tenant && a.Image == b.Image && a.Isolation == b.Isolation &&
		maps.Equal(a.Env, b.Env) && threads(a.Limits.CPUs) == threads(b.Limits.CPUs)
}
