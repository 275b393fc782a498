package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// statusDelay is how long a node may take to report what has happened to a pod.
const statusDelay = 10 * time.Second

var errSlow = errors.New("the start timed out")

// pod is one that this process owns.
type pod struct {
	cluster  *cluster
	name     string
	claim    *os.File
	progress io.Writer
	unwatch  context.CancelFunc
	stream   *stream // nil until the pod runs

	mu      sync.Mutex
	state   *corev1.Pod
	lost    error         // why no more states will come: errGone, or the watch's failure
	changed chan struct{} // closed and replaced at each change
}

var errGone = errors.New("its pod was deleted")

// launch returns a pod whose guest has answered request. ctx's cause is errSlow
// if the start has taken too long.
func (c *cluster) launch(ctx context.Context, d *podConfig, progress io.Writer, request *podmsg.Request, report *podmsg.Report) (p *pod, err error) {
	manifest, err := d.manifest(c.options)
	if err != nil {
		return nil, err
	}
	p = &pod{cluster: c, name: d.name, progress: progress, changed: make(chan struct{})}
	if p.claim, err = c.claims.Add(d.name); err != nil {
		return nil, err
	}
	var mayExist bool
	if p.state, mayExist, err = c.createPod(ctx, manifest); err != nil {
		if mayExist {
			_ = c.release(p.claim, p.name) // a failed removal is retried in the background, and the first error says more
		} else {
			_ = lockfile.Remove(p.claim) // or the next sweep does
		}
		return nil, c.failure("create a pod", err)
	}
	admitted := *cmp.Or(p.state.Spec.RuntimeClassName, new(""))
	keptUsers := manifest.Spec.HostUsers == nil || !*cmp.Or(p.state.Spec.HostUsers, new(true))
	p.watch()
	if manifest.Spec.HostUsers != nil {
		var unwatch func()
		ctx, unwatch = p.watchForUserNamespace(ctx)
		defer unwatch()
	}
	if d.class.name != "" && admitted != d.class.name {
		err = errdefs.Unavailablef("the cluster changed the pod's RuntimeClass from %s to %q; see its admission webhooks", d.class.name, termsafe.Line(admitted, 80))
	} else if !keptUsers {
		err = noOwnRoot("the API server dropped its hostUsers")
	} else if err = p.openStream(ctx); err == nil {
		err = p.ask(ctx, request, report)
	}
	if err != nil {
		return nil, errors.Join(err, p.discard())
	}
	return p, nil
}

// watch keeps p.state up to date until the pod is discarded.
func (p *pod) watch() {
	var ctx context.Context
	ctx, p.unwatch = context.WithCancel(context.Background())
	update := func(change func()) {
		p.mu.Lock()
		defer p.mu.Unlock()
		change()
		close(p.changed)
		p.changed = make(chan struct{})
		if p.stream != nil && (disruption(p.state) != "" || errors.Is(p.lost, errGone)) {
			p.stream.Close() // its node may never close it
		}
	}
	go func(version string) {
		err := p.cluster.followPod(ctx, p.name, version, func(state *corev1.Pod) { update(func() { p.state = state }) })
		update(func() { p.lost = cmp.Or(p.cluster.failure("watch a pod", err), errGone) })
	}(p.state.ResourceVersion)
}

// await returns the first state for which done holds. With an error, it returns the last.
func (p *pod) await(ctx context.Context, done func(*corev1.Pod) bool) (*corev1.Pod, error) {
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

func (p *pod) now() *corev1.Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state
}

// awaitStart waits for a step of the start, and explains why it did not come.
func (p *pod) awaitStart(ctx context.Context, reached func(*corev1.Pod) bool) error {
	said, pulling := "", pulls{progress: p.progress}
	state, err := p.await(ctx, func(state *corev1.Pod) bool {
		if why := unschedulable(state); why != "" && why != said { // an autoscaler may yet add a node
			said = why
			fmt.Fprintf(p.progress, "sable: waiting for a node: %s\n", why)
		}
		return pulling.failedTwice(state) || startFailure(state) != nil || reached(state)
	})
	switch {
	case errors.Is(err, errSlow) && pulling.failure != nil:
		return fmt.Errorf("the pod did not start within %s: %w", p.cluster.options.StartTimeout, pulling.failure)
	case errors.Is(err, errSlow):
		return p.tooSlow(state)
	case errors.Is(err, errGone):
		return errdefs.Unavailablef("the sandbox could not start: %w; try again", err)
	}
	if err != nil {
		return err
	}
	return cmp.Or(startFailure(state), pulling.failure)
}

func (p *pod) tooSlow(state *corev1.Pod) error {
	waited := p.cluster.options.StartTimeout
	if state.Spec.NodeName == "" {
		return errdefs.Unavailablef("no node took the pod within %s: %s; check node_selector, tolerations and the limits against `kubectl describe nodes`, or raise start_timeout",
			waited, cmp.Or(unschedulable(state), "the scheduler gave no reason"))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	why := "it may still be pulling the image"
	if len(containerStatuses(state)) == 0 {
		why = "the node has not reported on it, and may be lost"
	}
	return errdefs.Unavailablef("the pod did not start on the node %s within %s: %s; see `kubectl get events --namespace %s`, or raise start_timeout",
		termsafe.Line(state.Spec.NodeName, 80), waited, cmp.Or(termsafe.Line(p.cluster.lastWarning(ctx, p.name), 500), why), p.cluster.namespace)
}

// explain returns the reason in the pod's status for a start that failed with err, or else err.
func (p *pod) explain(ctx context.Context, err error) error {
	if errors.Is(context.Cause(ctx), errSlow) {
		return p.tooSlow(p.now())
	} else if apierrors.IsForbidden(err) || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	ctx, cancel := context.WithTimeout(ctx, statusDelay)
	defer cancel()
	state, _ := p.await(ctx, func(state *corev1.Pod) bool { return startFailure(state) != nil })
	return cmp.Or(startFailure(state), err)
}

// openStream waits until the pod runs, and connects to its guest.
func (p *pod) openStream(ctx context.Context) error {
	if p.cluster.options.GuestImage == "" {
		if err := p.upload(ctx); err != nil {
			return err
		}
	}
	err := p.awaitStart(ctx, func(state *corev1.Pod) bool {
		return containerStatus(state, sandboxContainer).State.Running != nil && containerStatus(state, streamContainer).State.Running != nil && len(state.Status.PodIPs) > 0
	})
	if err != nil {
		return err
	}
	forwarder, err := p.cluster.openProcess(ctx, "exec", p.name, streamContainer, podmsg.Guest, podmsg.Mode, podmsg.Forward)
	if err != nil {
		return p.explain(ctx, p.cluster.failure("execute a command in a pod", err))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stream = &stream{process: forwarder}
	p.stream.ended, p.stream.markEnded = context.WithCancelCause(context.Background())
	return nil
}

// ask is backend.Ask during the start, and explains a failure.
func (p *pod) ask(ctx context.Context, question, answer any) error {
	err := backend.Ask(ctx, p.stream, question, answer)
	if _, refused := errors.AsType[*protocol.Failure](err); refused || err == nil {
		return err
	}
	return p.explain(ctx, errdefs.Unavailablef("the guest did not answer in its pod: %w; try again, and check that `kubectl exec` works", err))
}

func (p *pod) addresses() (all []netip.Addr, err error) {
	for _, listed := range p.now().Status.PodIPs {
		address, err := netip.ParseAddr(listed.IP)
		if err != nil {
			return nil, fmt.Errorf("reading a pod's address: %w", err)
		}
		all = append(all, address)
	}
	if len(all) == 0 {
		return nil, errdefs.Unavailablef("the pod %s has lost its address; try again", p.name)
	}
	return all, nil
}

// discard removes a pod without waiting for its node. No code may be running in it.
func (p *pod) discard() error {
	if p.stream != nil {
		p.stream.Close()
	}
	p.unwatch()
	return p.cluster.release(p.claim, p.name)
}

// remove ends the code, and then removes the pod. A node takes seconds to report that the code
// has ended, so the guest's confirmation is enough if it comes. Either way the node then kills
// the pod. A node that is lost cannot, but the guest there ends when its heartbeats stop.
func (p *pod) remove() error {
	if !p.stream.hangUp() {
		ctx, cancel := context.WithTimeout(context.Background(), statusDelay)
		defer cancel()
		if p.cluster.deletePod(ctx, p.name, 1) == nil {
			_, _ = p.await(ctx, func(state *corev1.Pod) bool { return containerStatus(state, sandboxContainer).State.Terminated != nil })
		}
	}
	return p.discard()
}
