package docker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/engine"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// namePrefix and a sandbox's id name its container, and its volume if it has one.
const namePrefix = "sable-"

// instance is one sandbox.
type instance struct {
	layout
	name      string
	claim     *os.File
	hasVolume bool
	started   time.Time // by the daemon's clock
	stream    io.ReadWriteCloser
	log       *capture.Buffer
}

func (b *backend) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	go guestFor(runtime.GOARCH) //nolint:errcheck // only gets the likely guest hashed while the daemon thinks
	d, err := b.known.get(ctx, b.options.Host)
	if err != nil {
		return nil, err
	}
	in := &instance{layout: layout{daemon: d, plan: plan}, name: namePrefix + plan.ID, log: capture.New(4 << 10)}
	if in.runtime, err = d.chooseRuntime(b.options.Runtime, sable.Level(plan.Floor)); err != nil {
		return nil, err
	}
	in.level = d.levelOf(in.runtime)
	if in.image, err = d.findImage(ctx, plan.Image, plan.Progress); err != nil {
		return nil, err
	}
	if in.claim, err = d.claim(in.name); err != nil {
		return nil, err
	}
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// gVisor may hide behind a program of any name.
	if err = in.start(bounded); errors.Is(err, wire.ErrExposed) {
		if in.level, err = sable.LevelUserKernel, in.discard(); err == nil {
			err = in.start(bounded)
		}
	}
	if err != nil {
		return nil, errors.Join(cmp.Or(ctx.Err(), err), in.Destroy())
	}
	return in, nil
}

// start tries the quick way first, in which the kit is on the daemon already and
// the daemon sees the folders that this process does. No code has run before a
// later try, and each has the same guards.
func (in *instance) start(ctx context.Context) error {
	bound := in.chooseBinds()
	err := in.try(ctx, bound)
	if err != nil && len(bound.guests) > 0 && ctx.Err() == nil {
		if err = in.discard(); err == nil {
			err = in.try(ctx, noBinds)
		}
	}
	return err
}

// try makes the container with one choice of binds, and returns once its guest has answered.
func (in *instance) try(ctx context.Context, bound binds) (err error) {
	d := in.daemon
	if in.kit, err = d.findKit(ctx, bound.as); err != nil {
		return err
	}
	// Podman makes a folder for a bind's missing source, so the kit cannot wait for a failure.
	if d.Podman && !d.showsWhole(in.kit) {
		if err := d.install(ctx, in.kit, in.name, in.image.ID); err != nil {
			return err
		}
	}
	files := ""
	for _, m := range in.plan.Mounts {
		if m.Dir || slices.Contains(bound.guests, m.Guest) {
			continue
		}
		if strings.Contains(m.Guest, ":") {
			return fault.Unsupportedf("Docker cannot show a copy of a single file at %q; give a guest path with no colon", m.Guest)
		}
		in.hasVolume = true
		if files, err = d.Volume(ctx, in.name, map[string]string{labelSandbox: in.plan.ID}); err != nil {
			return d.failure("make a volume", err)
		}
	}
	in.user = bound.as
	in.confine()
	in.limit()
	in.scratch()
	in.sealVolumes()
	in.sealPodmansScratch()
	in.folders(bound.guests, in.name, files)

	if err = in.launch(ctx); err != nil && ctx.Err() == nil { // the kit's volume may be empty
		if err = in.discard(); err == nil {
			err = d.install(ctx, in.kit, in.name, in.image.ID)
		}
		if err == nil {
			err = in.launch(ctx)
		}
	}
	switch {
	case err != nil && in.plan.OpenFiles > spareFiles && strings.Contains(err.Error(), "rlimit"):
		return fault.Invalidf("the Docker daemon at %s cannot allow %d open files; lower --ulimit nofile", d.Host, in.plan.OpenFiles)
	case err != nil:
		return err
	}
	return in.greet(ctx, bound)
}

// launch returns once the guest's process has started.
func (in *instance) launch(ctx context.Context) (err error) {
	d := in.daemon
	if err := d.create(ctx, in.name, &in.container); err != nil {
		return d.failure("create the container", err)
	}
	if in.level != sable.LevelContainer {
		if got, err := d.RuntimeOf(ctx, in.name); err != nil {
			return d.failure("describe the container", err)
		} else if got != in.runtime && !d.Podman {
			return fault.Unavailablef("the Docker daemon at %s chose the runtime %q instead of %s; check what stands between it and Sable", d.Host, inert.Line(got, 80), in.runtime)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(in.handOver)) {
		if err := d.Extract(ctx, in.name, dir, archive(in.handOver[dir])); err != nil {
			return d.failure("prepare "+dir, err)
		}
	}
	if in.stream, err = d.Attach(ctx, in.name, in.log); err != nil {
		return d.failure("attach to the container", err)
	}
	in.started = d.now()
	return d.failure("start the container", d.Start(ctx, in.name))
}

var errOtherFolder = errors.New("the daemon mounted something other than the folder that was checked")

// greet waits for the guest, and checks its mounts before any code can run.
func (in *instance) greet(ctx context.Context, bound binds) error {
	stream := in.stream
	stop := context.AfterFunc(ctx, func() { stream.Close() })
	conn := wire.NewConn(stream, wire.MaxGuestFrame)
	var seen []wire.FileID
	err := conn.SendJSON(wire.KindRequest, &in.survey)
	if err == nil {
		err = conn.Expect(wire.KindOK, &seen)
	}
	if !stop() {
		return in.daemon.failure("start the guest", ctx.Err())
	}
	if _, refused := errors.AsType[*wire.Failure](err); refused {
		return err
	}
	if err != nil || len(seen) != len(bound.guests) {
		return fault.Unavailablef("the guest ended while it started (%s); check that sable-guest is from the same build as this program, and that `docker run --runtime %s` works",
			inert.Line(in.lastWords(), 300), in.runtime)
	}
	if !in.verify(bound, seen) {
		return errOtherFolder
	}
	return nil
}

// discard removes the container of a try that failed.
func (in *instance) discard() error {
	if in.stream != nil {
		in.stream.Close()
		in.stream = nil
	}
	return in.daemon.remove(in.name)
}

func (in *instance) Stream() io.ReadWriteCloser { return in.stream }
func (in *instance) Info() wall.Info            { return in.info }

func (in *instance) lastWords() string {
	log, _, _ := in.log.Bytes()
	return strings.TrimSpace(string(log))
}

// Postmortem asks for the container's events, since the daemon may have removed
// it already. Its cgroup was out of memory if the kernel said so as it died.
func (in *instance) Postmortem() wall.Postmortem {
	const wait, near = 3 * time.Second, int64(2 * time.Second)
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	var oom, died int64
	_ = in.daemon.Events(ctx, in.name, in.started.Add(-time.Minute), func(e engine.Event) bool { // without them nothing is known
		switch e.Action {
		case "start":
			oom, died = 0, 0
		case "oom":
			oom = e.TimeNano
		case "die", "died":
			died = e.TimeNano
		}
		return died == 0 || e.Action != "destroy" && e.Action != "remove"
	})
	return wall.Postmortem{OOM: oom != 0 && died != 0 && died-oom < near, Log: in.lastWords()}
}

func (in *instance) Destroy() error {
	if in.stream != nil {
		in.stream.Close() // first, so that the guest ends even if the daemon takes no more requests
	}
	return in.daemon.release(in.claim, in.name, in.hasVolume)
}
