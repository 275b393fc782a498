package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/pod"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// instance is one sandbox.
type instance struct {
	*remote
	info wall.Info

	listeners *listeners
	listen    func()    // sets listener
	listener  *listener // kept while the sandbox lives, so that the next need not wait for one
}

func (b *backend) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	o := &b.options
	if o.StartTimeout < 0 || o.Lifetime < 0 || o.MemoryRequest < 0 || !(o.CPURequest >= 0) {
		return nil, fault.Invalidf("a time or a request in the options for Kubernetes is negative; give a positive one, or 0 for the default")
	}
	c, err := b.connect()
	if err != nil {
		return nil, err
	}
	if err := c.checkMounts(plan.Mounts); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, o.StartTimeout, errSlow)
	defer cancel()
	class, err := c.chooseClass(ctx, sable.Level(plan.Floor))
	if err != nil {
		return nil, err
	}
	d, err := c.sandboxDesign(plan, class)
	if err != nil {
		return nil, err
	}
	c.sweep(ctx) // first, since what it removes may fill a quota

	in := &instance{listeners: &b.listeners}
	in.listen = func() { in.listener = b.listeners.acquire(c, listenerKind{cmp.Or(o.GuestImage, plan.Image), class}) }
	if class.level == sable.LevelContainer && o.SeccompProfile == "" { // runtimes' default profiles allow no namespace
		in.listen()
	}
	var report pod.Report
	request := &pod.Request{Version: wire.Version, Routes: plan.Routes, Mounts: slices.Collect(maps.Keys(d.sources))}
	if in.remote, err = c.launch(ctx, d, plan.Progress, request, &report); err != nil {
		return nil, errors.Join(err, b.listeners.release(in.listener))
	}
	switch {
	case class.level == sable.LevelUserKernel && !report.GVisor:
		err = fault.Unavailablef("the handler of the RuntimeClass %s is named for gVisor, but the pod runs on another kernel; check the node's container runtime", class.name)
	case report.NoNamespace != "":
		err = in.probe(ctx)
	default:
		err = in.ask(ctx, nil, new(bool))
	}
	if err != nil {
		return nil, errors.Join(err, in.discard(), b.listeners.release(in.listener))
	}
	in.describe(plan, d, &report)
	return in, nil
}

func (in *instance) Stream() io.ReadWriteCloser { return in.stream }
func (in *instance) Info() wall.Info            { return in.info }

func (in *instance) Destroy() error {
	var both sync.WaitGroup
	var listenerErr error
	both.Go(func() { listenerErr = in.listeners.release(in.listener) })
	err := in.remove()
	both.Wait()
	return cmp.Or(err, listenerErr)
}
