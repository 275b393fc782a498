package sable

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/protocol/interp"
)

// PoolOptions say what a [Pool] does ahead.
type PoolOptions struct {
	// Size is how many sandboxes wait, each with Python started. It may be 0.
	Size int
	// Preload names modules that Python has imported before the code comes.
	Preload []string
	// NoFork starts each sandbox's Python anew, with an address layout and a
	// hash seed of its own. Otherwise, on the native back end, each is a fork of
	// one that the pool keeps, if the modules hold nothing that differs between imports.
	NoFork bool
}

// Pool makes sandboxes ahead of their use. Each is still used once, by one
// owner. It is safe for concurrent use.
type Pool struct {
	backend Backend
	spec    Spec // as given, but with its cached image
	options PoolOptions

	making  chan struct{} // a semaphore that bounds how many sandboxes are made at once
	ctx     context.Context
	cancel  context.CancelFunc
	fillers sync.WaitGroup
	zygotes zygoteKeeper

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
	sandbox *Sandbox
	taken   chan struct{}
}

const (
	maxPoolSize = 4096
	// makingElsewhere is that bound for a back end that makes its sandboxes on other machines.
	makingElsewhere = 16
	// refillDelay is the pause before a taken sandbox is replaced, so that a short call has the processors to itself.
	refillDelay = 10 * time.Millisecond
)

// NewPool returns once it has made a sandbox from spec, so that a fault in spec
// or options shows here. ctx bounds only that. spec's Recorder is told only
// of the installing of packages. The caller must Close the pool.
func NewPool(ctx context.Context, b Backend, spec Spec, options PoolOptions) (*Pool, error) {
	if options.Size < 0 || options.Size > maxPoolSize {
		return nil, errdefs.Invalidf("a pool of %d is out of range; give from 0 to %d", options.Size, maxPoolSize)
	}
	if spec.Review {
		return nil, errdefs.Invalidf("a view for review cannot be made ahead, since the folder may change meanwhile; open such a sandbox without a pool")
	}
	for _, name := range options.Preload {
		if err := interp.CheckModule(name); err != nil {
			return nil, err
		}
	}
	options.Preload, spec = slices.Clone(options.Preload), spec.clone()
	if err := spec.useCachedImage(ctx, b); err != nil {
		return nil, err
	}
	p := &Pool{
		backend: backend.Pooled(b, nil), spec: spec, options: options,
		making: make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
	p.ctx, p.cancel = context.WithCancel(errdefs.WithSpelling(context.Background(), errdefs.SpellingOf(ctx)))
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
// that waits if it differs from the pool's only in Env, Recorder, Progress, TrackHome, or
// the limits Timeout, MaxTimeout, CPUTime and Output. Any other gets a new sandbox, as does
// every spec when none is waiting. [Auto] does not draw on a pool, so give
// [NewPool] what Auto returns.
//
// The Python that was started ahead serves a sandbox's first call, if that is
// Python code with the pool's own Env and the default Dir.
func (p *Pool) Backend() Backend { return backend.Pooled(p.backend, p) }

// Close destroys the sandboxes that wait. Those handed out live on, and
// Backend goes on working, with nothing made ahead.
func (p *Pool) Close() error {
	p.cancel()
	p.fillers.Wait()
	err := p.zygotes.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	return errors.Join(err, p.left)
}

// first makes the pool's first sandbox, which shows which back end is chosen and whether its image has Python.
func (p *Pool) first(ctx context.Context) (*Sandbox, error) {
	p.model = p.spec
	plan, err := p.model.plan()
	if err != nil {
		return nil, err
	}
	sandbox, err := p.launchCold(ctx, p.backend, p.model, plan)
	if err != nil {
		return nil, err
	}
	p.isolation = sandbox.isolation
	var unforked error
	if forker, ok := sandbox.backend.(backend.Forker); ok && p.mayFork() && !plan.WritableRoot && !sandbox.mayLoadCopies && !sandbox.packageLayers.untrusted(p.options.Preload) {
		err := p.zygotes.begin(ctx, forker, sandbox, p.options.Preload)
		p.hasPython = err == nil
		if p.hasPython {
			p.discard(sandbox)
			return p.make(ctx)
		}
		unforked = err // if a module is the cause, standBy fails too and reports it
	}
	err = sandbox.standBy(ctx, p.options.Preload)
	p.hasPython = err == nil
	if p.hasPython && unforked != nil {
		sayUnforked(plan.Progress, unforked)
	}
	preloads := len(p.options.Preload) > 0
	if errors.Is(err, ErrUnsupported) {
		if !preloads {
			fmt.Fprintf(plan.Progress, "Python is not started ahead, since that would change what the code does: %v\n", err)
			return sandbox, nil
		}
		fmt.Fprintf(plan.Progress, "nothing is preloaded, since that would change what the code does: %v; take that module out of preload\n", err)
		p.discard(sandbox)
		p.options.Preload = nil
		return p.first(ctx)
	}
	if p.hasPython || errors.Is(err, ErrInvalid) && !preloads {
		return sandbox, nil // an image need not have Python, and then none is started ahead
	}
	return nil, errors.Join(err, sandbox.discard())
}

// mayFork is false for a project, whose Python may lie in the workspace, which a zygote lacks.
func (p *Pool) mayFork() bool { return !p.options.NoFork && p.spec.Project == "" }

// make makes a sandbox to wait in the pool.
func (p *Pool) make(ctx context.Context) (*Sandbox, error) {
	spec := p.spec
	plan, err := spec.plan()
	if err != nil {
		return nil, err
	}
	if !p.likelyPackageLayers(&spec, &plan) { // installing is left to a caller, who hears how it goes
		return nil, errdefs.Unavailablef("the pool's layer of packages has been removed; try again")
	}
	return p.launch(ctx, p.zygotes.renew(p.ctx, &plan), spec, plan)
}

// launch makes a sandbox with Python started. zygote may be nil.
func (p *Pool) launch(ctx context.Context, zygote backend.Zygote, spec Spec, plan backend.Plan) (*Sandbox, error) {
	b := p.backend
	if zygote != nil {
		b = backend.Only(zygote)
	}
	sandbox, err := p.launchCold(ctx, b, spec, plan)
	if err != nil || !p.hasPython {
		return sandbox, err
	}
	if err := sandbox.standBy(ctx, p.options.Preload); err != nil && !errors.Is(err, ErrUnsupported) {
		return nil, errors.Join(err, sandbox.discard())
	}
	return sandbox, nil
}

// launchCold makes a sandbox in which no Python has started.
func (p *Pool) launchCold(ctx context.Context, b Backend, spec Spec, plan backend.Plan) (*Sandbox, error) {
	sandbox, err := launch(ctx, b, spec, plan)
	if err == nil {
		sandbox.randomHashSeed = p.options.NoFork
	}
	return sandbox, err
}

// fill keeps one slot of the pool filled until the pool is closed. It starts with o, if that is not nil.
func (p *Pool) fill(o *offer) {
	pauses := retry.Policy{First: 100 * time.Millisecond, Longest: time.Minute}.Pauses()
	for ; ; o = nil {
		if o == nil && p.ctx.Err() == nil {
			p.making <- struct{}{}
			if sandbox, err := p.make(p.ctx); err == nil { // a caller who finds the pool empty meets the fault itself
				o = p.offer(sandbox)
			}
			<-p.making
		}
		if o != nil && p.hold(o) {
			pauses.Reset()
			continue
		}
		await(p.ctx.Done(), pauses.NextBackOff())
		if p.ctx.Err() != nil {
			return
		}
	}
}

func (p *Pool) offer(sandbox *Sandbox) *offer {
	p.mu.Lock()
	defer p.mu.Unlock()
	o := &offer{sandbox, make(chan struct{})}
	p.ready = append(p.ready, o)
	return o
}

// hold waits until o is taken, and reports whether it was. If not, its sandbox is destroyed.
func (p *Pool) hold(o *offer) bool {
	var stale <-chan time.Time
	if life := o.sandbox.info.ShelfLife; life > 0 {
		stale = time.After(life)
	}
	select {
	case <-o.taken:
	case <-stale:
	case <-o.sandbox.ended:
	case <-p.ctx.Done():
	}
	p.mu.Lock()
	i := slices.Index(p.ready, o)
	if i >= 0 {
		p.ready = slices.Delete(p.ready, i, i+1)
	}
	p.mu.Unlock()
	if i >= 0 {
		p.discard(o.sandbox)
		return false
	}
	await(o.sandbox.ended, refillDelay)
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
	return o.sandbox
}

func (p *Pool) discard(sandbox *Sandbox) {
	if err := sandbox.discard(); err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.left == nil {
			p.left = err
		}
	}
}

// take gives a checked spec its sandbox.
func (p *Pool) take(ctx context.Context, spec Spec, plan backend.Plan) (*Sandbox, error) {
	if !p.likelyPackageLayers(&spec, &plan) {
		return p.launchCold(ctx, p.backend, spec, plan)
	}
	own := sameIsolation(spec, p.model)
	if own {
		for sandbox := p.next(); sandbox != nil; sandbox = p.next() {
			if sandbox.isCurrent(ctx, &plan) {
				return sandbox.handTo(spec)
			}
			p.discard(sandbox)
		}
	}
	zygote := p.zygotes.serving(&plan)
	if own && zygote == nil {
		zygote = p.zygotes.renew(p.ctx, &plan)
	}
	if zygote != nil && sameZygote(spec, p.model) {
		// The zygote may have just died, or the limits may be too small for its modules.
		if sandbox, err := p.launch(ctx, zygote, spec, plan); err == nil || !gone(zygote) && !errors.Is(err, ErrInvalid) {
			return sandbox, err
		}
	}
	return p.launchCold(ctx, p.backend, spec, plan)
}

// isCurrent reports whether a sandbox that has waited is what plan would make now.
// A mounted folder or the image may have been replaced.
func (s *Sandbox) isCurrent(ctx context.Context, plan *backend.Plan) bool {
	return s.Err() == nil && reflect.DeepEqual(s.plannedMounts(), plan.Mounts) && reflect.DeepEqual(s.plan.Python, plan.Python) &&
		reflect.DeepEqual(s.plan.Environment, plan.Environment) &&
		(s.info.ImageReplaced == nil || !s.info.ImageReplaced(ctx))
}

// handTo gives a waiting sandbox to its caller, and applies the parts of spec that need no change in the guest.
func (s *Sandbox) handTo(spec Spec) (*Sandbox, error) {
	if err := s.egress.checkEnv(spec.Env); err != nil {
		return nil, errors.Join(err, s.discard())
	}
	s.spec = spec
	s.setEnv()
	return s, nil
}

// sameIsolation reports whether a sandbox made from one spec can be given to the other. Both must be clones.
func sameIsolation(a, b Spec) bool {
	for _, s := range []*Spec{&a, &b} {
		s.Env, s.Recorder, s.Progress, s.TrackHome = nil, nil, nil, false
		s.Limits.Timeout, s.Limits.MaxTimeout, s.Limits.CPUTime, s.Limits.Output = 0, 0, 0, 0
	}
	return reflect.DeepEqual(a, b)
}

// sameZygote reports whether a Python that was started for one spec can be forked for the other.
func sameZygote(a, b Spec) bool {
	return a.Tenant == b.Tenant && a.Image == b.Image && a.Isolation == b.Isolation && a.WritableRoot == b.WritableRoot &&
		maps.Equal(a.Env, b.Env) && threads(a.Limits.CPUs) == threads(b.Limits.CPUs)
}
