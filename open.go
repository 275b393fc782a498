package sable

import (
	"context"
	"errors"
	"sync"

	"github.com/sable/sable/internal/version"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// Open makes a fresh sandbox. ctx bounds only the start. The caller must Close it.
func Open(ctx context.Context, backend Backend, spec Spec) (*Sandbox, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	spec = spec.clone()
	plan, err := spec.plan()
	if err != nil {
		return nil, err
	}
	var s *Sandbox
	if spec.Review {
		s, err = launchForReview(ctx, backend, spec, plan)
	} else if pool, ok := wall.PoolOf(backend).(*Pool); ok {
		s, err = pool.take(ctx, spec, plan)
	} else {
		s, err = launch(ctx, backend, spec, plan)
	}
	if err != nil {
		return nil, err
	}
	if err := s.commission(ctx, s.Policy()); err != nil {
		return nil, err
	}
	return s, nil
}

// commission records a launched sandbox, and only then opens its way out. After an error it is gone.
func (s *Sandbox) commission(ctx context.Context, policy *Policy) error {
	if err := s.record(ctx, &Event{Kind: EventOpened, Policy: policy}); err != nil {
		return errors.Join(err, s.discard())
	}
	go s.outlet.gateway.Serve(s.session.Accept)
	return nil
}

// launch makes a sandbox of which nothing is recorded yet, and which has no way out.
func launch(ctx context.Context, backend Backend, spec Spec, plan wall.Plan) (*Sandbox, error) {
	all, err := spec.layers(&plan)
	if err != nil {
		return nil, err
	} else if len(all) > 0 {
		return launchWithLayers(ctx, backend, spec, plan, all)
	}
	return boot(ctx, backend, spec, plan, fittings{})
}

// boot starts one guest, greets it, and copies in what the back end cannot mount.
func boot(ctx context.Context, backend Backend, spec Spec, plan wall.Plan, f fittings) (*Sandbox, error) {
	outlet, err := newOutlet(&spec, &plan, f.gateway)
	if err != nil {
		return nil, err
	}
	w, err := choose(ctx, backend, &spec, plan)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{walled: w, spec: spec, plan: plan, outlet: outlet, idle: make(chan struct{}), ended: make(chan struct{})}
	s.close, outlet.box = sync.OnceValue(s.shutDown), s
	s.fit(f)
	s.setEnv()
	if s.session, err = wire.HostSession(w.instance.Stream()); err != nil {
		return nil, errors.Join(err, w.instance.Destroy())
	}
	if err = s.hello(ctx); err == nil {
		go s.keepAlive() // the guest may work on a copy for longer than it bears silence
		err = s.copyLayers(ctx)
	}
	if err == nil {
		err = s.copyIn(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.discard())
	}
	return s, nil
}

func (s *Sandbox) hello(ctx context.Context) error {
	l := s.spec.Limits
	config := &wire.Config{
		Version: wire.Version, Heartbeat: heartbeat, Duties: s.info.Duties, Relay: s.outlet.relayConfig(),
		Memory: l.Memory, Disk: l.Disk, Pids: l.Pids, OpenFiles: l.OpenFiles,
	}
	for _, root := range s.trackedRoots() {
		config.Tracked = append(config.Tracked, wire.Text(s.toGuest(root)))
	}
	for _, m := range s.info.Copies {
		config.Copied = append(config.Copied, wire.Text(s.toGuest(m.Guest)))
	}
	var hello wire.Hello
	if err := s.ask(ctx, &wire.Request{Op: wire.OpHello, Config: config}, &hello); err != nil {
		return err
	}
	if hello.Version != wire.Version || hello.Release != version.Stamp {
		return wire.ErrVersion
	}
	return nil
}
