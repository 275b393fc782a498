package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/kube"
	"github.com/sable/sable/internal/pod"
	"github.com/sable/sable/internal/wire"
)

// statusDelay is how long a node may take to report what has happened to a pod.
const statusDelay = 10 * time.Second

var errSlow = errors.New("the start timed out")

// remote is a pod that this process owns.
type remote struct {
	cluster  *cluster
	name     string
	claim    *os.File
	progress io.Writer
	unwatch  context.CancelFunc
	stream   *stream // nil until the pod runs

	mu      sync.Mutex
	state   *kube.Pod
	lost    error         // why no more states will come: errGone, or the watch's failure
	changed chan struct{} // closed and replaced at each change
}

var errGone = errors.New("its pod was deleted")

// launch returns a pod whose guest has answered request. ctx's cause is errSlow
// if the start has taken too long.
func (c *cluster) launch(ctx context.Context, d *design, progress io.Writer, request *pod.Request, report *pod.Report) (p *remote, err error) {
	p = &remote{cluster: c, name: d.name, progress: progress, changed: make(chan struct{})}
	if p.claim, err = c.claim(d.name); err != nil {
		return nil, err
	}
	// Even after a cancel, or the pod could come into being after it was removed.
	if p.state, err = c.Create(context.WithoutCancel(ctx), d.manifest(c.options)); err != nil {
		if kube.Harmless(err) {
			drop(p.claim)
		} else {
			_ = c.release(p.claim, p.name) // it goes on trying, and the first error says more
		}
		return nil, c.failure("create a pod", err)
	}
	admitted := p.state.Spec.RuntimeClassName
	p.watch()
	if d.class.name != "" && admitted != d.class.name {
		err = fault.Unavailablef("the cluster changed the pod's RuntimeClass from %s to %q; see its admission webhooks", d.class.name, inert.Line(admitted, 80))
	} else if err = p.reach(ctx); err == nil {
		err = p.ask(ctx, request, report)
	}
	if err != nil {
		return nil, errors.Join(err, p.discard())
	}
	return p, nil
}

func (p *remote) watch() {
	var ctx context.Context
	ctx, p.unwatch = context.WithCancel(context.Background())
	update := func(change func()) {
		p.mu.Lock()
		defer p.mu.Unlock()
		change()
		close(p.changed)
		p.changed = make(chan struct{})
		if p.stream != nil && (disruption(p.state) != "" || errors.Is(p.lost, errGone)) {
			p.stream.Close() // its node may never say so
		}
	}
	go func(first *kube.Pod) {
		err := p.cluster.Follow(ctx, first, func(state *kube.Pod) { update(func() { p.state = state }) })
		update(func() { p.lost = cmp.Or(p.cluster.failure("watch a pod", err), errGone) })
	}(p.state)
}

// await returns the first state for which done holds. With an error, it returns the last.
func (p *remote) await(ctx context.Context, done func(*kube.Pod) bool) (*kube.Pod, error) {
	for {
		p.mu.Lock()
		state, lost, changed := p.state, p.lost, p.changed
		p.mu.Unlock()
		if done(state) {
			return state, nil
		} else if lost != nil {
			return state, lost
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return state, context.Cause(ctx)
		}
	}
}

func (p *remote) now() *kube.Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state
}

// awaitStart waits for a step of the start, and explains why it did not come.
func (p *remote) awaitStart(ctx context.Context, reached func(*kube.Pod) bool) error {
	said := ""
	state, err := p.await(ctx, func(state *kube.Pod) bool {
		if why := unschedulable(state); why != "" && why != said { // an autoscaler may yet add a node
			said = why
			fmt.Fprintf(p.progress, "sable: waiting for a node: %s\n", why)
		}
		return doomed(state) != nil || reached(state)
	})
	switch {
	case errors.Is(err, errSlow):
		return p.tooSlow(state)
	case errors.Is(err, errGone):
		return fault.Unavailablef("the sandbox could not start: %w; try again", err)
	}
	return cmp.Or(err, doomed(state))
}

func (p *remote) tooSlow(state *kube.Pod) error {
	waited := p.cluster.options.StartTimeout
	if state.Spec.NodeName == "" {
		return fault.Unavailablef("no node took the pod within %s: %s; check node_selector, tolerations and the limits against `kubectl describe nodes`, or raise start_timeout",
			waited, cmp.Or(unschedulable(state), "the scheduler gave no reason"))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	why := "it may still be pulling the image"
	if len(state.Containers()) == 0 {
		why = "the node has not reported on it, and may be lost"
	}
	return fault.Unavailablef("the pod did not start on the node %s within %s: %s; see `kubectl get events --namespace %s`, or raise start_timeout",
		inert.Line(state.Spec.NodeName, 80), waited, cmp.Or(inert.Line(p.cluster.LastWarning(ctx, p.name), 500), why), p.cluster.Namespace)
}

// blame returns what the pod's status says of a start that failed with err, or else err.
func (p *remote) blame(ctx context.Context, err error) error {
	if errors.Is(context.Cause(ctx), errSlow) {
		return p.tooSlow(p.now())
	} else if kube.Code(err) == http.StatusForbidden || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	ctx, cancel := context.WithTimeout(ctx, statusDelay)
	defer cancel()
	state, _ := p.await(ctx, func(state *kube.Pod) bool { return doomed(state) != nil })
	return cmp.Or(doomed(state), err)
}

// reach opens the stream.
func (p *remote) reach(ctx context.Context) error {
	if p.cluster.options.GuestImage == "" {
		if err := p.upload(ctx); err != nil {
			return err
		}
	}
	err := p.awaitStart(ctx, func(state *kube.Pod) bool {
		return state.Container(sandbox).State.Running != nil && state.Container(carrier).State.Running != nil && len(state.Status.PodIPs) > 0
	})
	if err != nil {
		return err
	}
	socket, err := p.cluster.Exec(ctx, p.name, carrier, pod.Guest, pod.Mode, pod.Carry)
	if err != nil {
		return p.blame(ctx, p.cluster.failure("execute a command in a pod", err))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stream = &stream{Socket: socket, ended: make(chan struct{})}
	return nil
}

// exchange is one question to a guest that does not serve yet.
func (p *remote) exchange(ctx context.Context, question, answer any) error {
	stop := context.AfterFunc(ctx, func() { p.stream.Close() })
	conn := wire.NewConn(p.stream, wire.MaxGuestFrame)
	err := conn.SendJSON(wire.KindRequest, question)
	if err == nil {
		err = conn.Expect(wire.KindOK, answer)
	}
	if !stop() {
		return ctx.Err()
	}
	return err
}

// ask is exchange, as a step of the start.
func (p *remote) ask(ctx context.Context, question, answer any) error {
	err := p.exchange(ctx, question, answer)
	if _, refused := errors.AsType[*wire.Failure](err); refused || err == nil {
		return err
	}
	return p.blame(ctx, fault.Unavailablef("the guest did not answer in its pod: %w; try again, and check that `kubectl exec` works", err))
}

func (p *remote) addresses() (all []netip.Addr, err error) {
	for _, listed := range p.now().Status.PodIPs {
		address, err := netip.ParseAddr(listed.IP)
		if err != nil {
			return nil, fmt.Errorf("reading a pod's address: %w", err)
		}
		all = append(all, address)
	}
	if len(all) == 0 {
		return nil, fault.Unavailablef("the pod %s has lost its address; try again", p.name)
	}
	return all, nil
}

// discard removes a pod without waiting for its node. No code may be running in it.
func (p *remote) discard() error {
	if p.stream != nil {
		p.stream.Close()
	}
	p.unwatch()
	return p.cluster.release(p.claim, p.name)
}

// remove ends the code first. A node takes seconds to report that, so the
// guest's own word is taken if it comes. Either way the node then kills the pod.
// One that is lost cannot, but its guest ends for want of heartbeats.
func (p *remote) remove() error {
	if !p.stream.hangUp() {
		ctx, cancel := context.WithTimeout(context.Background(), statusDelay)
		defer cancel()
		if p.cluster.Delete(ctx, p.name, 1) == nil {
			_, _ = p.await(ctx, func(state *kube.Pod) bool { return state.Container(sandbox).State.Terminated != nil })
		}
	}
	return p.discard()
}
