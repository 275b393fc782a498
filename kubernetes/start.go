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
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// instance is one sandbox.
type instance struct {
	*pod
	info backend.Info

	listeners *listeners
	listen    func()    // sets listener
	listener  *listener // kept while the sandbox lives, so that the next need not wait for one
}

func (b *driver) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	o := &b.options
	if o.StartTimeout < 0 || o.Lifetime < 0 || o.MemoryRequest < 0 || !(o.CPURequest >= 0) {
		return nil, errdefs.Invalidf("a time or a request in the options for Kubernetes is negative; give a positive one, or 0 for the default")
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
	d, err := c.sandboxPodConfig(plan, class)
	if err != nil {
		return nil, err
	}
	c.sweep(ctx) // first, since what it removes may fill a quota

	in := &instance{listeners: &b.listeners}
	in.listen = func() { in.listener = b.listeners.acquire(c, listenerKind{cmp.Or(o.GuestImage, plan.Image), class}) }
	if class.level == sable.LevelContainer && o.SeccompProfile == "" && !plan.WritableRoot { // runtimes' default profiles allow no namespace
		in.listen()
	}
	var report podmsg.Report
	request := &podmsg.Request{Version: protocol.Version, Routes: plan.Routes, Root: d.root, Mounts: slices.Collect(maps.Keys(d.sources))}
	if in.pod, err = c.launch(ctx, d, plan.Progress, request, &report); err != nil {
		if plan.WritableRoot {
			err = d.rootFailure(c, err)
		}
		return nil, errors.Join(err, b.listeners.release(in.listener))
	}
	switch {
	case class.level == sable.LevelUserKernel && !report.GVisor:
		err = errdefs.Unavailablef("the handler of the RuntimeClass %s is named for gVisor, but the pod runs on another kernel; check the node's container runtime", class.name)
	case report.NoNamespace != "":
		err = in.probe(ctx)
	default:
		err = in.ask(ctx, nil, new(bool))
	}
	if err != nil {
		return nil, errors.Join(err, in.discard(), b.listeners.release(in.listener))
	}
	in.describe(plan, d, &report)
	in.info.ImageFolders = in.imageFolders
	return in, nil
}

func (in *instance) Stream() io.ReadWriteCloser { return in.stream }
func (in *instance) Info() backend.Info         { return in.info }

func (in *instance) Destroy() error {
	var both sync.WaitGroup
	var listenerErr error
	both.Go(func() { listenerErr = in.listeners.release(in.listener) })
	err := in.remove()
	both.Wait()
	return cmp.Or(err, listenerErr)
}
