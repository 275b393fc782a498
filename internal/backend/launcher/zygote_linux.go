package launcher

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
)

// importTimeout bounds a zygote's imports.
const importTimeout = 5 * time.Minute

// zygote is a confined Python that is forked into each sandbox of its fork server.
type zygote struct {
	backend.Backend // for its name and capabilities
	forkServer      *forkServer
	python          *Instance
	requests        *os.File
	baseline        baseline
	done            chan struct{}
	close           func() error
}

// StartZygote implements backend.Forker for b.
func StartZygote(ctx context.Context, b backend.Backend, plan *backend.Plan, python *protocol.Call) (backend.Zygote, error) {
	server, err := startForkServer(ctx, plan, b.Capabilities().Level)
	if err != nil {
		return nil, err
	}
	z := &zygote{Backend: b, forkServer: server, done: make(chan struct{})}
	if z.Serves(plan) {
		z.python, err = server.startSandbox(ctx, plan, func(ctx context.Context, in *Instance) error { return z.startPython(ctx, in, python) })
	} else {
		err = errdefs.Unsupportedf("that takes fewer than %d mounts, /dev/fuse for any host folder, and scratch space in memory or root", maxMounts)
	}
	if err := errors.Join(err, server.release()); err != nil {
		z.requests.Close()
		return nil, err
	}
	go func() {
		z.python.child.wait()
		close(z.done)
	}()
	z.close = sync.OnceValue(func() error {
		z.python.child.kill()
		<-z.done
		return errors.Join(z.requests.Close(), z.python.Destroy())
	})
	return z, nil
}

func (z *zygote) startPython(ctx context.Context, in *Instance, python *protocol.Call) (err error) {
	in.User.Release()
	in.User = z.forkServer.User.Borrow()
	config := &setup.Zygote{Config: setup.Config{Version: protocol.Version, Size: in.Plan.Size()}, Python: python}
	config.Scratch = setup.Scratch{Size: min(in.Plan.Disk, in.Plan.Memory/2), Inodes: in.Plan.Inodes()}
	// What a sandbox can write must not be there to import.
	readOnly := slices.DeleteFunc(slices.Clone(in.Plan.Mounts), func(m mounts.Mount) bool { return m.Writable })
	gated := *in.Plan
	in.Plan, gated.Gate = &gated, &backend.GateOptions{}
	if err := in.DescribeMounts(ctx, &config.Config, readOnly); err != nil {
		return err
	}
	z.forkServer.keep(in.Details.Gate) // the forks have the zygote's libraries mapped
	z.forkServer.redirect(&config.Config)
	var theirs *os.File
	if z.requests, theirs, err = fdpass.Pair(unix.SOCK_SEQPACKET); err != nil {
		return err
	}
	config.Requests = in.Pass(theirs)
	err = in.spawn(setup.SpawnRequest{Mode: "zygote"}, z.forkServer.Group, true)
	theirs.Close()
	if err == nil {
		err = in.SetUp(ctx, config)
	}
	if err != nil {
		return err
	}
	_ = z.requests.SetReadDeadline(time.Now().Add(importTimeout))
	stop := context.AfterFunc(ctx, func() { _ = z.requests.SetReadDeadline(time.Unix(1, 0)) })
	_, err = z.requests.Read(make([]byte, 8))
	if !stop() {
		return ctx.Err()
	}
	if err != nil {
		return errdefs.Unsupportedf("the zygote did not start (%s)", termsafe.LastLine(in.Postmortem().Log, 300))
	}
	z.baseline, err = examineZygote(in.child.pid)
	return err
}

// maxMounts leaves room in one message for a guest's other descriptors.
const maxMounts = fdpass.MaxDescriptors - 53

func (z *zygote) Serves(plan *backend.Plan) bool {
	if replaced := z.forkServer.Details.ImageReplaced; replaced != nil && replaced(context.Background()) {
		return false
	}
	// The fork server cannot reach the copies of host folders, nor an ordinary user's larger scratch space.
	copies := !backend.CanGate() && slices.ContainsFunc(plan.Mounts, func(m mounts.Mount) bool { return backend.NeedsGate(&m) })
	return !copies && len(plan.Mounts) < maxMounts && (plan.ScratchInMemory() || z.forkServer.User.Own)
}

func (z *zygote) Done() <-chan struct{} { return z.done }
func (z *zygote) Close() error          { return z.close() }

func (z *zygote) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	in, err := z.forkServer.startSandbox(ctx, plan, z.build)
	if err != nil {
		return nil, err
	}
	return forked{in, z.baseline}, nil
}

// build sets a sandbox up as the native back end does, except that the fork server has the image in place already.
func (z *zygote) build(ctx context.Context, in *Instance) error {
	config := &setup.Config{Version: protocol.Version, Size: in.Plan.Size(), Routes: in.Plan.Routes, Fork: &setup.Fork{}}
	if err := in.describeOwnFiles(ctx, config); err != nil {
		return err
	}
	z.forkServer.redirect(config)
	code, ceiling := in.Limits()
	join, err := in.Limit(ceiling, &code)
	if err != nil {
		return err
	}
	in.PassCounters()
	config.Cgroup = in.HoldLimits(join, true)
	if err := z.passCgroup(in, config); err != nil {
		return err
	}
	if err := fdpass.Use(z.requests, func(fd int) error {
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			config.Fork.Requests = in.Pass(os.NewFile(uintptr(copied), "requests"))
		}
		return err
	}); err != nil {
		return errdefs.Unavailablef("the pool has been closed: %w", err)
	}
	spawn := setup.SpawnRequest{Mode: "native", UID: protocol.UID}
	if in.User.Own {
		spawn.UID = in.User.UID
	}
	if err := in.spawn(spawn, in.Group, false); err != nil {
		return err
	}
	return in.SetUp(ctx, config)
}

// passCgroup replaces the host's paths in config.Cgroup.
func (z *zygote) passCgroup(in *Instance, config *setup.Config) error {
	c := config.Cgroup
	if c == nil || c.Dir == "" {
		return nil
	}
	cgroupFD, err := in.Group.OpenCodeProcs()
	if err != nil {
		return err
	}
	c.Dir, config.Fork.CgroupFD = heldCgroups+strings.TrimPrefix(c.Dir, z.forkServer.Group.Base()), in.Pass(cgroupFD)
	return nil
}
