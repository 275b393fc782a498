package sable

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
)

// Open makes a fresh sandbox. ctx bounds only the start. The caller must Close it.
func Open(ctx context.Context, b Backend, spec Spec) (*Sandbox, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	spec = spec.clone()
	if err := spec.useCachedImage(ctx, b); err != nil {
		return nil, err
	}
	plan, err := spec.plan()
	if err != nil {
		return nil, err
	}
	var s *Sandbox
	if pool, ok := backend.PoolOf(b).(*Pool); ok && !spec.Review {
		s, err = pool.take(ctx, spec, plan)
	} else {
		s, err = launch(ctx, b, spec, plan)
	}
	if err != nil {
		return nil, err
	}
	if err := s.trackMore(ctx); err != nil {
		return nil, errors.Join(err, s.discard())
	}
	if err := s.activate(ctx, s.Policy()); err != nil {
		return nil, err
	}
	return s, nil
}

// activate records a launched sandbox, and only then lets it reach the network. After an error it is gone.
func (s *Sandbox) activate(ctx context.Context, policy *Policy) error {
	if err := s.record(ctx, &Event{Kind: EventOpened, Policy: policy}); err != nil {
		return errors.Join(err, s.discard())
	}
	s.draft.Use()
	s.egress.serve()
	s.readEarlier()
	return nil
}

// launch makes a sandbox of which nothing is recorded yet, and which cannot reach the network.
func launch(ctx context.Context, backend Backend, spec Spec, plan backend.Plan) (*Sandbox, error) {
	all, err := spec.packageLayers(&plan)
	if err != nil {
		return nil, err
	} else if len(all) > 0 {
		return launchWithPackages(ctx, backend, spec, plan, all)
	}
	return boot(ctx, backend, spec, plan, bootExtras{})
}

// boot starts one guest, greets it, and copies in what the back end cannot mount.
func boot(ctx context.Context, backend Backend, spec Spec, plan backend.Plan, extras bootExtras) (*Sandbox, error) {
	network, err := newSandboxEgress(&spec, &plan, extras.gateway)
	if err != nil {
		return nil, err
	}
	if extras.kept, err = keep(ctx, &spec, &plan); err != nil {
		return nil, err
	}
	started, err := choose(ctx, backend, &spec, plan, extras)
	if err != nil {
		return nil, errors.Join(err, extras.kept.releaseKept())
	}
	s := &Sandbox{startedGuest: started, kept: extras.kept, spec: spec, plan: plan, egress: network, idle: make(chan struct{}), ended: make(chan struct{})}
	s.close, network.sandbox = sync.OnceValue(s.shutDown), s
	s.packageLayers, s.plan.Mounts = extras.packageLayers, extras.packageLayers.among(plan.Mounts)
	if s.cache != nil {
		s.plan.Mounts = append(slices.Clip(s.plan.Mounts), s.cache.Mount)
	}
	s.plan.Mounts = slices.DeleteFunc(slices.Clone(s.plan.Mounts), func(m mounts.Mount) bool { return slices.Contains(s.info.LeftOut, m.Guest) })
	if extras.output != nil {
		s.info.Copies = append(slices.Clip(s.info.Copies), *extras.output)
	}
	s.account = protocol.Account{Name: protocol.User, UID: protocol.UID, GID: protocol.UID, Home: protocol.Text(s.info.Home)}
	s.guest, err = guestclient.New(s.instance.Stream(), func(cause error) error {
		s.lose(cause)
		return s.cause
	})
	if err != nil {
		defer s.cache.Release()
		return nil, errors.Join(err, s.destroy(), s.releaseKept())
	}
	s.watchGate()
	if err := s.prepare(ctx); err != nil {
		return nil, errors.Join(err, s.discard())
	}
	return s, nil
}

func (s *Sandbox) prepare(ctx context.Context) error {
	if err := s.hello(ctx); err != nil {
		return err
	}
	s.setEnv()
	go s.guest.KeepAlive() // the copying may take longer than the guest waits for a silent host
	if err := s.copyPackageLayers(ctx); err != nil {
		return err
	}
	if err := s.prepareProject(ctx); err != nil {
		return err
	}
	if err := s.copyImageFolders(ctx); err != nil {
		return err
	}
	if err := s.writeWrappers(ctx); err != nil {
		return err
	}
	return s.copyIn(ctx)
}

func (s *Sandbox) hello(ctx context.Context) error {
	l := s.spec.Limits
	config := &protocol.Config{
		Version: protocol.Version, Heartbeat: guestclient.Heartbeat, BackendConfig: s.info.BackendConfig, Relay: s.egress.relayConfig(),
		Memory: l.Memory, Disk: l.Disk, CPUs: l.CPUs, Pids: l.Pids, OpenFiles: l.OpenFiles, Git: s.gitFiles(),
		Path: protocol.Text(imagePath(&s.info)), Root: s.rootConfig(),
		OwnRun: s.can.Paths && !s.spec.WritableRoot && s.info.BackendConfig.Runtime == protocol.Runtime && !s.plan.Mounted(protocol.Run),
	}
	config.SetGroupID = !slices.ContainsFunc(s.plan.Mounts, s.writtenDirectly)
	for _, root := range s.trackedRoots() {
		if !slices.ContainsFunc(s.plan.Mounts, func(m mounts.Mount) bool { return m.Guest == root && s.gated(&m) }) {
			config.Tracked = append(config.Tracked, protocol.Text(s.toGuest(root)))
		}
	}
	for _, m := range s.info.Copies {
		config.Copied = append(config.Copied, protocol.Text(s.toGuest(m.Guest)))
	}
	var hello protocol.Hello
	if err := s.guest.Ask(ctx, &protocol.Request{Op: protocol.OpHello, Config: config}, &hello); err != nil {
		return err
	}
	if hello.Version != protocol.Version || hello.Release != version.Stamp {
		return protocol.ErrVersion
	}
	if config.Root != nil {
		s.account = hello.Account
		return s.tellGateOfOwner()
	}
	return nil
}
