package docker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/client"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// namePrefix and a sandbox's id name its container, and start the names of its volumes.
const namePrefix = "sable-"

// instance is one sandbox.
type instance struct {
	layout
	name      string
	claim     *os.File
	hasVolume bool // one with a name
	hasHelper bool
	created   container.InspectResponse // filled in only where it is needed
	started   time.Time                 // by the daemon's clock
	stream    io.ReadWriteCloser
	log       *headtail.Buffer
}

func (b *driver) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	go guestFor(runtime.GOARCH) //nolint:errcheck // only gets the likely guest hashed while the daemon thinks
	d, err := b.cache.get(ctx, b.options.Host)
	if err != nil {
		return nil, err
	}
	in := &instance{layout: layout{daemon: d, plan: plan, user: userOf(plan.Tenant)}, name: namePrefix + plan.ID, log: headtail.New(4 << 10)}
	if in.runtime, err = d.chooseRuntime(b.options.Runtime, sable.Level(plan.Floor)); err != nil {
		return nil, err
	}
	in.level = d.levelOf(in.runtime)
	if in.image, err = d.findImage(ctx, plan.Image, plan.Progress); err != nil {
		return nil, err
	}
	if in.claim, err = d.claims().Add(in.name); err != nil {
		return nil, err
	}
	if plan.WritableRoot { // to copy an image takes as long as it takes
		if err := in.prepareRoot(ctx); err != nil {
			return nil, errors.Join(cmp.Or(ctx.Err(), err), in.Destroy())
		}
	}
	bounded, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err = in.start(bounded)
	if errors.Is(err, protocol.ErrExposed) { // the runtime is gVisor, behind a program of another name
		in.level = sable.LevelUserKernel
		if err = in.discard(); err == nil {
			err = in.start(bounded)
		}
	}
	if err != nil {
		return nil, errors.Join(cmp.Or(ctx.Err(), err), in.Destroy())
	}
	in.info.ImageFolders = in.imageFolders
	if plan.WritableRoot {
		in.describeRoot()
	}
	return in, nil
}

// start tries the quick way first, in which the guest is on the daemon already and
// the daemon sees the folders that this process does. No code has run before a
// later try, and each has the same guards.
func (in *instance) start(ctx context.Context) error {
	bound := in.chooseBinds()
	in.alias = in.chooseAlias()
	err := in.try(ctx, bound)
	retry := func() {
		if err = in.discard(); err == nil {
			err = in.try(ctx, nil)
		}
	}
	mayRetry := func() bool { return err != nil && ctx.Err() == nil && !errors.Is(err, protocol.ErrExposed) }
	if len(bound) > 0 && mayRetry() {
		retry()
	}
	if in.alias != "" && mayRetry() { // the image may have a file there, or runsc may keep each mount's changes apart
		why := termsafe.Line(err.Error(), 300)
		in.alias = ""
		retry()
		in.info.Weaken("host_path", "nothing", "the workspace is not at its host path too: "+why, true)
	}
	return err
}

// try makes the container with one choice of binds, and returns once its guest has answered.
func (in *instance) try(ctx context.Context, bound []mounts.Mount) (err error) {
	d := in.daemon
	if in.guest, err = d.findGuestVolume(ctx, userOf(in.plan.Tenant)); err != nil {
		return err
	}
	in.shared = []*sharedVolume{in.guest}
	if !in.ownKernel() { // which has a /proc of its own, and sizes itself by the container's limits
		size, err := d.findSizeVolume(ctx, *in.plan.Size())
		if err != nil {
			return err
		}
		in.shared = append(in.shared, size)
	}
	if d.podman { // it makes a folder for a bind's missing source, so the volumes must be filled first
		if err := in.installShared(ctx); err != nil {
			return err
		}
	}
	files := ""
	in.hasVolume = in.hasVolume || in.alias != ""
	for _, m := range in.plan.Mounts {
		if m.Dir || has(bound, &m) {
			continue
		}
		if strings.Contains(m.Guest, ":") {
			return errdefs.Unsupportedf("Docker cannot show a copy of a single file at %q; give a guest path with no colon", m.Guest)
		}
		in.hasVolume = true
		if files, err = d.ensureVolume(ctx, in.name, map[string]string{labelSandbox: in.plan.ID}); err != nil {
			return err
		}
	}
	in.confine()
	in.limit()
	if in.plan.WritableRoot {
		in.openRoot(in.name, bound)
	} else {
		in.scratch()
		in.sealVolumes()
	}
	in.folders(bound, in.name, files)
	if d.podman {
		if err := in.checkMountsForPodman(); err != nil {
			return err
		}
	}

	err = in.launch(ctx)
	switch {
	case err == nil || ctx.Err() != nil:
	case d.podman:
		err = in.relaunchWithFewerLimits(ctx, err)
	default:
		err = in.relaunchWithGuest(ctx)
	}
	switch {
	case in.plan.OpenFiles > spareFiles && refusedRlimit(err):
		return errdefs.Invalidf("the Docker daemon at %s cannot allow %d open files; lower {Limits.OpenFiles}", d.host, in.plan.OpenFiles)
	case err != nil:
		return err
	}
	return in.greet(ctx, bound)
}

// refusedRlimit reports whether the runtime could not set a resource limit. The daemon
// passes that on as an internal error like any other, so only its text tells.
func refusedRlimit(err error) bool { return err != nil && strings.Contains(err.Error(), "rlimit") }

// relaunchWithGuest follows a launch that may have failed because a shared volume is empty.
func (in *instance) relaunchWithGuest(ctx context.Context) error {
	if err := in.discard(); err != nil {
		return err
	}
	if err := in.installShared(ctx); err != nil {
		return err
	}
	return in.launch(ctx)
}

func (in *instance) installShared(ctx context.Context) error {
	for _, v := range in.shared {
		if in.daemon.isInstalled(v) {
			continue
		}
		if err := in.daemon.install(ctx, v, in.name, &in.image); err != nil {
			return err
		}
	}
	return nil
}

// relaunchWithFewerLimits follows a launch that may have failed for want of a cgroup
// controller. It returns that failure if nothing helps. greet reports each limit that is left out.
func (in *instance) relaunchWithFewerLimits(ctx context.Context, failure error) error {
	for _, set := range in.daemon.fewerLimits(ctx) {
		if err := in.discard(); err != nil {
			return err
		}
		in.host.Resources = in.resources(set)
		if in.launch(ctx) == nil {
			return nil
		}
	}
	return failure
}

// launch returns once the guest's process has started.
func (in *instance) launch(ctx context.Context) (err error) {
	d := in.daemon
	err = d.create(ctx, in.name, &in.config, &in.host)
	if err != nil && in.host.StorageOpt != nil && ctx.Err() == nil { // the API does not say whether quotas are on
		in.host.StorageOpt = nil
		err = d.create(ctx, in.name, &in.config, &in.host)
	}
	if err != nil {
		return d.failure("create the container", err)
	}
	var inspected client.ContainerInspectResult
	if in.ownKernel() || len(in.volumeEntries) > 0 {
		if inspected, err = d.api.ContainerInspect(ctx, in.name, client.ContainerInspectOptions{}); err != nil {
			return d.failure("describe the container", err)
		}
	}
	in.created = inspected.Container
	in.created.HostConfig = cmp.Or(in.created.HostConfig, &container.HostConfig{})
	if got := in.created.HostConfig.Runtime; in.ownKernel() && got != in.runtime && !d.podman {
		return errdefs.Unavailablef("the Docker daemon at %s chose the runtime %q instead of %s; check what stands between it and Sable", d.host, termsafe.Line(got, 80), in.runtime)
	}
	if err := in.prepareVolumes(ctx); err != nil {
		return err
	}
	if in.stream, err = d.attach(ctx, in.name, in.log); err != nil {
		return d.failure("attach to the container", err)
	}
	in.started = d.now()
	_, err = d.api.ContainerStart(ctx, in.name, client.ContainerStartOptions{})
	return d.failure("start the container", err)
}

var errOtherFolder = errors.New("the daemon mounted something other than the folder that was checked")

// greet waits for the guest, and checks its mounts and limits before any code can run.
func (in *instance) greet(ctx context.Context, bound []mounts.Mount) error {
	var seen protocol.Surveyed
	err := backend.Ask(ctx, in.stream, &in.survey, &seen)
	if err != nil && ctx.Err() != nil {
		return in.daemon.failure("start the guest", ctx.Err())
	}
	if _, refused := errors.AsType[*protocol.Failure](err); refused {
		return err
	}
	if err != nil && in.plan.WritableRoot && in.stderr() != "" {
		return in.cannotEnclose(in.stderr())
	}
	if err != nil || len(seen.Files) != len(in.survey.Paths) {
		return errdefs.Unavailablef("the guest ended while it started (%s); check that sable-guest is from the same build as this program, and that `docker run --runtime %s` works",
			termsafe.Line(in.stderr(), 300), in.runtime)
	}
	if !in.verify(bound, seen.Files) {
		return errOtherFolder
	}
	in.assignGuestLimits(ctx, in.held(seen.Cgroup, in.created.HostConfig.Resources), seen.Cgroup.Counters)
	return nil
}

// discard removes the container of a try that failed.
func (in *instance) discard() error {
	if in.stream != nil {
		in.stream.Close()
		in.stream = nil
	}
	if in.hasHelper {
		if err := in.daemon.remove(in.name + helperSuffix); err != nil {
			return err
		}
	}
	return in.daemon.remove(in.name)
}

func (in *instance) Stream() io.ReadWriteCloser { return in.stream }
func (in *instance) Info() backend.Info         { return in.info }

func (in *instance) stderr() string {
	log, _, _ := in.log.Bytes()
	return strings.TrimSpace(string(log))
}

// Postmortem asks for the container's events, since the daemon may have removed
// it already. Its cgroup was out of memory if the kernel said so as it died.
func (in *instance) Postmortem() backend.Postmortem {
	const wait, near = 3 * time.Second, int64(2 * time.Second)
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	var oom, died int64
	history := in.daemon.api.Events(ctx, client.EventsListOptions{
		Since:   strconv.FormatInt(in.started.Add(-time.Minute).Unix(), 10),
		Filters: client.Filters{}.Add("type", "container").Add("container", in.name),
	})
	for done := false; !done; {
		select {
		case <-history.Err:
			done = true
		case e := <-history.Messages:
			switch e.Action {
			case events.ActionStart:
				oom, died = 0, 0
			case events.ActionOOM:
				oom = e.TimeNano
			case events.ActionDie, "died": // as Podman calls it
				died = e.TimeNano
			case events.ActionDestroy, events.ActionRemove:
				done = died != 0
			}
		}
	}
	return backend.Postmortem{OOM: oom != 0 && died != 0 && died-oom < near, Log: in.stderr()}
}

func (in *instance) Destroy() error {
	if in.stream != nil {
		in.stream.Close() // first, so that the guest ends even if the daemon takes no more requests
	}
	return in.daemon.release(in.claim, in.name, in.hasVolume || in.hasHelper)
}
