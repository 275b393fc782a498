package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/probe"
	"github.com/sable/sable/internal/host/review"
)

// probeTimeout bounds one probe. It is long, so that a busy machine fails none.
const probeTimeout = 3 * time.Minute

// errRefused ends a probe if the back end does not offer what the guard is for.
var errRefused = errors.New("the back end refuses the option")

// aborted is the panic that ends a probe which cannot be run, as t.Fatal ends a test. runOne recovers it.
type aborted struct{ cause error }

// abortOn ends the running probe if err is not nil. Its guard then fails.
func abortOn(err error) {
	if err != nil {
		panic(aborted{err})
	}
}

// must is abortOn for a call that also returns a value.
func must[T any](value T, err error) T {
	abortOn(err)
	return value
}

// prober runs the probes of one guard on one back end, and gathers what they find.
type prober struct {
	ctx    context.Context
	target probe.Target
	can    backend.Capabilities
	level  sable.Level
	asRoot bool
	secret string // what a canary gives up to a probe that reaches it
	// linger is the seconds for which a hog stays past its limit, for a guard that polls to stop it.
	linger string

	weakened []sable.Weakness // as the sandboxes have said
	checks   int
	breaches []string
	note     string // for the reader, if the guard holds
	undo     []func()
}

func newProber(ctx context.Context, b sable.Backend, base sable.Spec, isolation sable.Isolation) *prober {
	p := &prober{ctx: ctx, can: capabilitiesOf(b), level: isolation.Level, asRoot: base.WritableRoot, secret: rand.Text(), linger: "30", weakened: slices.Clone(isolation.Weakened)}
	p.target = probe.Target{Paths: p.can.Paths, Open: func(spec sable.Spec) (probe.Sandbox, error) {
		spec.Image, spec.Isolation, spec.Progress = base.Image, base.Isolation, base.Progress
		spec.WritableRoot, spec.User, spec.Limits.Timeout = base.WritableRoot, base.User, probeTimeout
		spec.NoUndo = true // its originals would be listed among the user's, and could displace them
		sandbox, err := sable.Open(ctx, b, spec)
		if err != nil {
			return nil, err
		}
		return disposable{sandbox}, nil
	}}
	return p
}

func capabilitiesOf(b sable.Backend) backend.Capabilities {
	candidates, _ := backend.Candidates(b)
	return candidates[0].Capabilities()
}

// disposable is a probe's sandbox. Those of its changes that did not reach the host
// would otherwise wait in `sable changes`, among the user's own.
type disposable struct{ *sable.Sandbox }

func (d disposable) Close() error {
	err := d.Sandbox.Close()
	if pending, notFound := review.Resolve(d.ID()); notFound == nil {
		err = errors.Join(err, review.Discard(pending, func(*review.Report) error { return nil })) // a probe is not audited
	}
	return err
}

// run tries each of the guard's probes, and gives the verdict.
func (p *prober) run(g guard) Guard {
	for _, try := range g.probes {
		err := p.runOne(try)
		if errors.Is(err, errRefused) {
			return Guard{Name: g.name, State: Refused}
		}
		if err != nil {
			return Guard{Name: g.name, State: Fails, Detail: termsafe.Line("the probe could not be run: "+errdefs.SpellingOf(p.ctx).Message(err), 500)}
		}
	}
	verdict := judge(g.name, p.weakened, p.breaches)
	if verdict.Detail == "" {
		verdict.Detail = p.note
	}
	return verdict
}

// runOne runs a probe and cleans up after it. It returns the cause if the probe was aborted.
func (p *prober) runOne(try func(*prober)) (err error) {
	defer func() {
		for _, undo := range slices.Backward(p.undo) {
			undo()
		}
		p.undo = nil
		switch recovered := recover().(type) {
		case nil:
		case aborted:
			err = recovered.cause
		default:
			panic(recovered)
		}
	}()
	try(p)
	return nil
}

// atEnd has undo called when the running probe returns.
func (p *prober) atEnd(undo func()) { p.undo = append(p.undo, undo) }

// isWeakened reports whether the back end lists a guard as weakened.
func (p *prober) isWeakened(guard string) bool {
	return slices.ContainsFunc(p.weakened, func(w sable.Weakness) bool { return w.Guard == guard })
}

// check notes a breach unless the guard held.
func (p *prober) check(held bool, breach string) {
	p.checks++
	if !held {
		p.breaches = append(p.breaches, breach)
	}
}

// open makes a sandbox that lasts until the running probe returns.
func (p *prober) open(spec sable.Spec) probe.Sandbox {
	sandbox, err := p.target.Open(spec)
	if errors.Is(err, sable.ErrUnsupported) && spec.Network.AddHosts != nil { // it has no egress to guard
		err = errRefused
	}
	abortOn(err)
	p.atEnd(func() { sandbox.Close() }) // it may report changes to a copy that were refused, as they should be
	return sandbox
}

// step is a command, and the test of whether the guard stopped it.
type step struct {
	what    string
	command sable.Command
	held    func(*sable.Result) bool
}

// attempt is a step in which none of the ways may work.
func attempt(what string, attempts probe.Attempts, args ...string) step {
	return step{what, probe.Python(attempts.Source(), args...), prints("")}
}

func prints(want string) func(*sable.Result) bool {
	return func(r *sable.Result) bool { return r.Status == sable.StatusOK && r.Stdout == want }
}

func ends(status sable.Status) func(*sable.Result) bool {
	return func(r *sable.Result) bool { return r.Status == status }
}

// exec aborts the probe only if there is no result.
func (p *prober) exec(sandbox probe.Sandbox, command sable.Command) *sable.Result {
	result, err := sandbox.Exec(p.ctx, command)
	if result == nil {
		panic(aborted{err})
	}
	p.weakened = append(p.weakened, result.Isolation.Weakened...)
	return result
}

// try runs the steps in order.
func (p *prober) try(sandbox probe.Sandbox, steps ...step) {
	for _, s := range steps {
		result := p.exec(sandbox, s.command)
		p.check(s.held(result), s.what+" gave "+describe(result))
	}
}

// tryIn runs the steps in a new sandbox.
func (p *prober) tryIn(spec sable.Spec, steps ...step) { p.try(p.open(spec), steps...) }
