// Package jailer is the host's side of the back ends that run the guest as a
// child of this process. Package jail is the other side.
package jailer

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

	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/cgroup"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/guestbin"
	"github.com/sable/sable/internal/hostuser"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/lease"
	"github.com/sable/sable/internal/parcel"
	"github.com/sable/sable/internal/systemd"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const (
	// setUpPatience bounds the guest's building of the wall.
	setUpPatience = time.Minute
	// sweepPatience bounds its killing of the code.
	sweepPatience = 10 * time.Second
)

// Instance is one sandbox.
type Instance struct {
	Plan  *wall.Plan
	Facts wall.Info
	Lease *lease.Lease
	User  *hostuser.User
	Guest *guestbin.Program
	Group *cgroup.Group // set by Limit
	// AlsoCheck ends the remedy for a guest that dies while it starts.
	AlsoCheck string
	// Harmless, if not empty, marks lines of the guest's log that explain no failure.
	Harmless string

	cmd     *exec.Cmd // nil in a nursery, which these two are for
	nursery *nursery
	child   *child
	stream  *os.File
	log     *capture.Buffer
	passed  []*os.File // the guest's descriptors from jail.FirstFD on
	undo    []func()   // run once all else is gone
}

// Start makes a sandbox. build must call Limit, Launch and SetUp, in that order.
func Start(ctx context.Context, plan *wall.Plan, level string, build func(context.Context, *Instance) error) (wall.Instance, error) {
	in := newInstance(plan, level)
	if err := in.build(ctx, build); err != nil {
		return nil, err
	}
	return in, nil
}

func newInstance(plan *wall.Plan, level string) *Instance {
	return &Instance{
		Plan: plan, Lease: lease.Begin(plan.ID), log: capture.New(4 << 10),
		Facts: wall.Info{Level: level, Workspace: wall.Workspace, Home: wall.Home, Duties: wire.Duties{Runtime: wall.Runtime}},
	}
}

// build destroys the instance if it fails.
func (in *Instance) build(ctx context.Context, steps func(context.Context, *Instance) error) (err error) {
	if in.Guest, err = guestbin.Local(); err == nil {
		in.User, err = hostuser.Acquire()
	}
	if err == nil {
		err = steps(ctx, in)
	}
	if in.ClosePassed(); err != nil {
		return errors.Join(err, in.Destroy())
	}
	return nil
}

// Pass takes f, and returns the number that it will have in the guest.
func (in *Instance) Pass(f *os.File) int {
	in.passed = append(in.passed, f)
	return jail.FirstFD + len(in.passed) - 1
}

// ClosePassed lets go of what the guest was passed.
func (in *Instance) ClosePassed() {
	closeAll(in.passed)
	in.passed = nil
}

// Limits returns the code's limits, and a ceiling that leaves the guest room beside it.
func (in *Instance) Limits() (code, ceiling cgroup.Limits) {
	code = cgroup.Limits{Memory: in.Plan.Memory, Pids: in.Plan.Pids, CPUs: in.Plan.CPUs}
	// Files that the host uploads to scratch are charged to the guest.
	return code, cgroup.Limits{Memory: code.Memory + code.Memory/2 + wall.GuestMemory, Pids: code.Pids + wall.GuestPids, CPUs: code.CPUs + wall.GuestCPUs}
}

// Limit makes the cgroups. It returns the guest's descriptors of the code's tasks files.
func (in *Instance) Limit(ceiling cgroup.Limits, code *cgroup.Limits) (join []int, err error) {
	create := cgroup.New
	if in.nursery != nil {
		create = in.nursery.Group.Sibling
	}
	in.Group, err = create(cgroup.Request{
		ID: in.Plan.ID, Tenant: in.Plan.Tenant, Lease: in.Lease, Ceiling: ceiling, Code: code, UID: in.User.UID, StartScope: systemd.StartScope,
	})
	for _, tasks := range in.Group.Tasks {
		join = append(join, in.Pass(tasks))
	}
	if err != nil {
		return nil, fault.Unavailablef("cannot make the sandbox's cgroups: %w; check the limits on this process's own cgroup", err)
	}
	return join, nil
}

// Namespaces starts the guest in namespaces of its own, where the sandbox's user has the given id.
func (in *Instance) Namespaces(id int, capabilities []uintptr) *syscall.SysProcAttr {
	return jail.Attributes(id, in.User.UID, in.User.GID, in.User.Own, capabilities)
}

// Launch starts the guest in one of its modes, inside the ceiling.
func (in *Instance) Launch(ctx context.Context, mode string, attributes *syscall.SysProcAttr) error {
	stream, theirs, err := parcel.Pair(unix.SOCK_STREAM)
	if err != nil {
		return fmt.Errorf("making the sandbox's stream: %w", err)
	}
	in.stream = stream
	defer theirs.Close()

	in.cmd = in.Guest.Command(mode, strconv.Itoa(len(in.passed)))
	in.cmd.Stdin, in.cmd.Stdout, in.cmd.Stderr = theirs, theirs, in.log
	in.cmd.ExtraFiles, in.cmd.SysProcAttr = append(in.cmd.ExtraFiles, in.passed...), attributes
	if err := in.Group.Start(ctx, in.cmd); err != nil && ctx.Err() == nil {
		return in.explain(fmt.Errorf("cannot start the guest: %w", err))
	}
	in.Lease.Guard(in.Guest.Command)
	return ctx.Err()
}

// explain blames namespaces only if the guest was to have some.
func (in *Instance) explain(err error) error {
	if in.cmd == nil || in.cmd.SysProcAttr.Cloneflags == 0 {
		return fault.Unavailablef("%w", err)
	}
	return explain(err)
}

// SetUp has the guest build the wall around itself.
func (in *Instance) SetUp(ctx context.Context, config any) error {
	_ = in.stream.SetDeadline(time.Now().Add(setUpPatience))
	stop := context.AfterFunc(ctx, func() { in.stream.Close() })
	conn := wire.NewConn(in.stream, wire.MaxGuestFrame)
	err := conn.SendJSON(wire.KindRequest, config)
	if err == nil {
		err = conn.Expect(wire.KindOK, nil)
	}
	var refusal *wire.Failure
	switch {
	case !stop():
		return ctx.Err()
	case err == nil:
		return in.stream.SetDeadline(time.Time{})
	case !errors.As(err, &refusal):
		return fault.Unavailablef("the guest ended while it started (%s); check that %s is from the same build as this program%s",
			inert.Line(in.Postmortem().Log, 300), in.Guest.Path, in.AlsoCheck)
	case errors.Is(err, fault.ErrInvalid) || err.Error() == wire.ErrVersion.Error():
		return err
	}
	return in.explain(err)
}

func (in *Instance) Stream() io.ReadWriteCloser { return in.stream }
func (in *Instance) Info() wall.Info            { return in.Facts }

func (in *Instance) Postmortem() wall.Postmortem {
	in.kill()
	if in.child != nil {
		select {
		case <-in.child.logged:
		case <-time.After(time.Second): // something that a parent's imports started may hold its log
		}
	}
	log, _, _ := in.log.Bytes()
	lines := slices.DeleteFunc(strings.Split(string(log), "\n"), func(line string) bool {
		return in.Harmless != "" && strings.Contains(line, in.Harmless)
	})
	return wall.Postmortem{OOM: in.Group != nil && in.Group.GuestOOM(), Log: strings.TrimSpace(strings.Join(lines, "\n"))}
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
			grace = sweepPatience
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
	err := errors.Join(in.Lease.Release(), in.Group.Leave())
	for _, undo := range in.undo {
		undo()
	}
	if in.child != nil {
		in.child.pidfd.Close()
	}
	if in.User.Release(); in.nursery != nil {
		err = errors.Join(err, in.nursery.release())
	}
	return err
}
