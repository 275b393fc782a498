// Package launcher is the host's side of the back ends that run the guest as a
// child of this process. Package guest/setup/namespaces is the other side.
package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/backend/launcher/hostuser"
	"github.com/sable/sable/internal/backend/launcher/systemd"
	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/subids"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
)

const (
	// setUpTimeout bounds how long the guest may take to set up its isolation.
	setUpTimeout = time.Minute
	// sweepTimeout bounds how long a guest with no pid namespace may take to kill the code.
	sweepTimeout = 10 * time.Second
)

// Instance is one sandbox.
type Instance struct {
	Plan    *backend.Plan
	Details backend.Info
	Cleanup *cleanup.Record
	User    *hostuser.User
	Guest   *guestbin.Program
	Group   *cgroup.Group // set by Limit
	// ExtraRemedy is appended to the advice that is given when the guest dies while it starts.
	ExtraRemedy string
	// HarmlessLog, if not empty, marks lines of the guest's log that explain no failure.
	HarmlessLog string

	cmd        *exec.Cmd // nil if a fork server started the guest; the next two are set instead
	forkServer *forkServer
	child      *child
	stream     *os.File
	log        *headtail.Buffer
	passed     []*os.File // the guest's descriptors from setup.FirstFD on
	copies     string     // the folder that holds the copies of host folders
	undo       []func()   // run once all else is gone

	lack     error             // why an earlier attempt got no subordinate ids
	counters protocol.Counters // as PassCounters has named them for the guest
}

// Start makes a sandbox. build must call Limit, Launch and SetUp, in that order.
func Start(ctx context.Context, plan *backend.Plan, level string, build func(context.Context, *Instance) error) (backend.Instance, error) {
	in := newInstance(plan, level)
	err := in.build(ctx, build)
	// Only their use shows whether subordinate ids work, and a trial first would slow every start.
	if lack, ok := errors.AsType[subids.Lack](err); ok {
		in = newInstance(plan, level)
		in.lack = lack
		err = in.build(ctx, build)
	}
	if err != nil {
		return nil, err
	}
	return in, nil
}

func newInstance(plan *backend.Plan, level string) *Instance {
	return &Instance{
		Plan: plan, Cleanup: cleanup.Begin(plan.ID), log: headtail.New(4 << 10),
		Details: backend.Info{Level: level, Workspace: protocol.Workspace, Home: protocol.Home, BackendConfig: protocol.BackendConfig{Runtime: protocol.Runtime}},
	}
}

// build destroys the instance if it fails.
func (in *Instance) build(ctx context.Context, steps func(context.Context, *Instance) error) (err error) {
	if in.Guest, err = guestbin.Local(); err == nil {
		in.User, err = hostuser.Acquire(in.Plan.WritableRoot && in.lack == nil)
	}
	if err == nil && in.lack != nil {
		in.User.Lack = in.lack
	}
	if err == nil {
		err = steps(ctx, in)
	}
	in.ClosePassed()
	if err != nil {
		err = errors.Join(err, in.Destroy())
		if in.Details.Gate != nil {
			in.Details.Gate.Close()
		}
		return err
	}
	return nil
}

// Pass hands f over for the guest to inherit, and returns the number that its descriptor will have there.
func (in *Instance) Pass(f *os.File) int {
	in.passed = append(in.passed, f)
	return setup.FirstFD + len(in.passed) - 1
}

// AfterDestroy has f called once all else is gone.
func (in *Instance) AfterDestroy(f func()) { in.undo = append(in.undo, f) }

// ClosePassed closes the host's copies of the descriptors that were passed.
func (in *Instance) ClosePassed() {
	closeAll(in.passed)
	in.passed = nil
}

// Limits returns the limits of the code's cgroup, and those of the outer cgroup (the ceiling), which holds the guest too.
func (in *Instance) Limits() (code, ceiling cgroup.Limits) {
	code = cgroup.Limits{Memory: in.Plan.Memory, Pids: in.Plan.Pids, CPUs: in.Plan.CPUs}
	return code, cgroup.Limits{Memory: backend.MostMemory(code.Memory), Pids: code.Pids + protocol.GuestPids, CPUs: code.CPUs + protocol.GuestCPUs}
}

// Limit makes the cgroups. It returns the guest's descriptors of the code's tasks files.
func (in *Instance) Limit(ceiling cgroup.Limits, code *cgroup.Limits) (join []int, err error) {
	create := cgroup.New
	if in.forkServer != nil {
		create = in.forkServer.Group.Sibling
	}
	id := in.Plan.ID
	if in.lack != nil { // systemd may still have the earlier attempt's scope
		id += "-again"
	}
	in.Group, err = create(cgroup.Request{
		ID: id, Tenant: in.Plan.Tenant, Cleanup: in.Cleanup, Ceiling: ceiling, Code: code, UID: in.User.UID, StartScope: systemd.StartScope,
	})
	for _, tasks := range in.Group.Tasks {
		join = append(join, in.Pass(tasks))
	}
	if errors.Is(err, cleanup.ErrUnwritten) {
		return nil, err
	}
	if err != nil {
		return nil, errdefs.Unavailablef("cannot make the sandbox's cgroups: %w; check the limits on this process's own cgroup", err)
	}
	return join, nil
}

// Namespaces starts the guest in namespaces of its own, where the sandbox's user has the given id.
func (in *Instance) Namespaces(id int, capabilities []uintptr) *syscall.SysProcAttr {
	return setup.Attributes(id, in.User.UID, in.User.GID, in.User.Own, capabilities)
}

// Launch starts the guest in one of its modes, inside the ceiling.
func (in *Instance) Launch(ctx context.Context, mode string, attributes *syscall.SysProcAttr) error {
	stream, theirs, err := fdpass.Pair(unix.SOCK_STREAM)
	if err != nil {
		return fmt.Errorf("making the sandbox's stream: %w", err)
	}
	in.stream = stream
	defer theirs.Close()

	in.cmd = in.Guest.Command(mode, strconv.Itoa(len(in.passed)))
	unmapped := attributes.Cloneflags&unix.CLONE_NEWUSER != 0 && attributes.UidMappings == nil // see RootNamespaces
	if unmapped {
		in.cmd.Args = append(in.cmd.Args, subids.Unmapped)
	}
	in.cmd.Stdin, in.cmd.Stdout, in.cmd.Stderr = theirs, theirs, in.log
	in.cmd.ExtraFiles, in.cmd.SysProcAttr = append(in.cmd.ExtraFiles, in.passed...), attributes
	if err := in.Group.Start(ctx, in.cmd); err != nil && ctx.Err() == nil {
		return in.explain(fmt.Errorf("cannot start the guest: %w", err))
	}
	in.Cleanup.Guard(in.Guest.Command)
	if unmapped && ctx.Err() == nil {
		return in.User.Subordinate.Give(ctx, in.cmd.Process.Pid, stream)
	}
	return ctx.Err()
}

// explain adds advice about namespaces to err, if the guest was to have any.
func (in *Instance) explain(err error) error {
	if in.cmd == nil || in.cmd.SysProcAttr.Cloneflags == 0 {
		return errdefs.Unavailablef("%w", err)
	}
	return explain(err)
}

// SetUp sends the guest its config, and waits until it has isolated itself.
func (in *Instance) SetUp(ctx context.Context, config any) error {
	_ = in.stream.SetDeadline(time.Now().Add(setUpTimeout))
	err := backend.Ask(ctx, in.stream, config, nil)
	var refusal *protocol.Failure
	switch {
	case err == nil:
		return in.stream.SetDeadline(time.Time{})
	case ctx.Err() != nil:
		return ctx.Err()
	case !errors.As(err, &refusal):
		return errdefs.Unavailablef("the guest ended while it started (%s); check that %s is from the same build as this program%s",
			termsafe.Line(in.Postmortem().Log, 300), in.Guest.Path, in.ExtraRemedy)
	case errors.Is(err, errdefs.ErrInvalid) || errors.Is(err, errdefs.ErrUnsupported) || errors.Is(err, protocol.ErrVersion):
		return err
	}
	return in.explain(err)
}

func (in *Instance) Stream() io.ReadWriteCloser { return in.stream }
func (in *Instance) Info() backend.Info         { return in.Details }

func (in *Instance) Postmortem() backend.Postmortem {
	in.kill()
	if in.child != nil {
		select {
		case <-in.child.logged:
		case <-time.After(time.Second): // something that a zygote's imports started may hold its log
		}
	}
	log, _, _ := in.log.Bytes()
	lines := slices.DeleteFunc(strings.Split(string(log), "\n"), func(line string) bool {
		return in.HarmlessLog != "" && strings.Contains(line, in.HarmlessLog)
	})
	last := backend.Postmortem{Log: strings.TrimSpace(strings.Join(lines, "\n"))}
	if in.Group != nil && in.Group.GuestOOM() {
		last.OOM = in.Group.ReachedCeiling()
		last.Starved = !last.OOM
	}
	return last
}

// kill ends the guest. The kernel ends every other process of its namespace
// before it can be reaped, and the mounts go with them. A guest with no such
// namespace must kill the code itself, and does when its stream ends.
func (in *Instance) kill() {
	if in.child != nil {
		in.child.kill()
		in.child.wait()
	}
	if in.cmd != nil && in.cmd.Process != nil && in.cmd.ProcessState == nil {
		grace := time.Duration(0)
		if in.cmd.SysProcAttr.Cloneflags&unix.CLONE_NEWPID == 0 {
			grace = sweepTimeout
			in.stream.Close()
		}
		defer time.AfterFunc(grace, func() { _ = in.cmd.Process.Kill() }).Stop()
		_ = in.cmd.Wait() // it reports the kill
	}
}

func (in *Instance) Destroy() error {
	in.kill()
	if in.stream != nil {
		in.stream.Close()
	}
	err := errors.Join(in.Cleanup.Release(), in.Group.Leave())
	for _, undo := range in.undo {
		undo()
	}
	if in.child != nil {
		in.child.pidfd.Close()
	}
	in.User.Release()
	if in.forkServer != nil {
		err = errors.Join(err, in.forkServer.release())
	}
	return err
}
