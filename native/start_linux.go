package native

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/cgroup"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/guestbin"
	"github.com/sable/sable/internal/hostuser"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/lease"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const (
	// The guest makes a cgroup namespace for each command, once that is in the code's cgroup.
	namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	// setUpPatience bounds the guest's building of the wall.
	setUpPatience = time.Minute
)

// instance is one sandbox.
type instance struct {
	plan   *wall.Plan
	info   wall.Info
	lease  *lease.Lease
	user   *hostuser.User
	guest  *guestbin.Program
	group  *cgroup.Group
	cmd    *exec.Cmd
	stream *os.File
	log    *capture.Buffer
	passed []*os.File // the guest's descriptors from jail.FirstFD on
	undo   []func()   // run once all else is gone
}

func (backend) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	in := &instance{plan: plan, lease: lease.Begin(plan.ID), log: capture.New(4 << 10)}
	in.info = wall.Info{Level: string(sable.LevelContainer), Workspace: wall.Workspace, Home: wall.Home, Duties: wire.Duties{Runtime: wall.Runtime}}
	err := in.start(ctx)
	for _, f := range in.passed {
		f.Close()
	}
	if err != nil {
		return nil, errors.Join(err, in.Destroy())
	}
	return in, nil
}

func (in *instance) start(ctx context.Context) (err error) {
	if in.guest, err = guestbin.Local(); err != nil {
		return err
	}
	if in.user, err = hostuser.Acquire(); err != nil {
		return err
	}
	in.undo = append(in.undo, in.user.Release)
	config := &jail.Config{Version: wire.Version, Routes: in.plan.Routes}
	if err := in.describeFiles(ctx, config); err != nil {
		return err
	}
	code := cgroup.Limits{Memory: in.plan.Memory, Pids: in.plan.Pids, CPUs: in.plan.CPUs}
	// Files that the host uploads to scratch are charged to the guest.
	ceiling := cgroup.Limits{Memory: code.Memory + code.Memory/2 + wall.GuestMemory, Pids: code.Pids + wall.GuestPids, CPUs: code.CPUs + wall.GuestCPUs}
	in.group, err = cgroup.New(cgroup.Request{ID: in.plan.ID, Lease: in.lease, Ceiling: ceiling, Code: &code, UID: in.user.UID})
	var join []int
	for _, tasks := range in.group.Tasks {
		join = append(join, in.pass(tasks))
	}
	if err != nil {
		return fault.Unavailablef("cannot make the sandbox's cgroups: %w; check the limits on this process's own cgroup", err)
	}
	if err := in.launch(ctx); err != nil {
		return err
	}
	in.lease.Guard(in.guest.Path)
	if len(join) > 0 || in.group.Dir != "" {
		config.Cgroup = &jail.Cgroup{Join: join, Dir: in.group.Dir, Counters: in.group.Counters}
	}
	in.holdTheRest()
	return in.setUp(ctx, config)
}

// pass returns the number that f will have in the guest.
func (in *instance) pass(f *os.File) int {
	in.passed = append(in.passed, f)
	return jail.FirstFD + len(in.passed) - 1
}

func (in *instance) launch(ctx context.Context) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("making the sandbox's stream: %w", err)
	}
	in.stream = os.NewFile(uintptr(pair[0]), "stream")
	theirs := os.NewFile(uintptr(pair[1]), "stream")
	defer theirs.Close()

	in.cmd = in.guest.Command("native", strconv.Itoa(len(in.passed)))
	in.cmd.Stdin, in.cmd.Stdout, in.cmd.Stderr = theirs, theirs, in.log
	in.cmd.ExtraFiles = append(in.cmd.ExtraFiles, in.passed...)
	in.cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid: true, Cloneflags: namespaces, AmbientCaps: jail.Capabilities,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: wall.UID, HostID: in.user.UID, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: wall.UID, HostID: in.user.GID, Size: 1}},
		// Root's groups must go. An ordinary user may not drop any.
		GidMappingsEnableSetgroups: in.user.Own,
		Credential:                 &syscall.Credential{Uid: wall.UID, Gid: wall.UID, NoSetGroups: !in.user.Own},
	}
	if err := in.group.Start(ctx, in.cmd); err != nil && ctx.Err() == nil {
		return explain(fmt.Errorf("cannot start the guest in new namespaces: %w", err))
	}
	return ctx.Err()
}

// holdTheRest has the guest hold the limits that no cgroup does.
func (in *instance) holdTheRest() {
	weaken := func(guard, heldBy, detail string, bounded bool) {
		in.info.Weakened = append(in.info.Weakened, wall.Weakness{Guard: guard, HeldBy: heldBy, Detail: in.group.Why + detail, Bounded: bounded})
	}
	duties := &in.info.Duties
	if duties.WatchMemory = !in.group.Memory; duties.WatchMemory {
		weaken("memory", "watchdog", ", so memory is polled and the kernel's own use is not counted", false)
	}
	if duties.LimitPids, duties.WatchPids = !in.group.Pids, !in.group.Pids; duties.LimitPids {
		weaken("pids", "rlimit", ", so a refused fork may go unreported", true)
	}
	if !in.group.CPU {
		duties.Cores = int(math.Ceil(in.plan.CPUs))
		weaken("cpus", "affinity", ", so the code is pinned to whole cores", true)
	}
}

// setUp has the guest build the wall around itself.
func (in *instance) setUp(ctx context.Context, config *jail.Config) error {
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
		return fault.Unavailablef("the guest ended while it started (%s); check that %s is from the same build as this program",
			inert.Line(in.Postmortem().Log, 300), in.guest.Path)
	case errors.Is(err, fault.ErrInvalid) || err.Error() == wire.ErrVersion.Error():
		return err
	}
	return explain(err)
}

func (in *instance) Stream() io.ReadWriteCloser { return in.stream }
func (in *instance) Info() wall.Info            { return in.info }

func (in *instance) Postmortem() wall.Postmortem {
	in.kill()
	log, _, _ := in.log.Bytes()
	return wall.Postmortem{OOM: in.group.GuestOOM(), Log: strings.TrimSpace(string(log))}
}

// kill ends the guest. The kernel ends every other process of its namespace
// before it can be reaped, and the mounts go with them.
func (in *instance) kill() {
	if in.cmd != nil && in.cmd.Process != nil && in.cmd.ProcessState == nil {
		_ = in.cmd.Process.Kill()
		_ = in.cmd.Wait() // it reports the kill
	}
}

func (in *instance) Destroy() error {
	in.kill()
	if in.stream != nil {
		in.stream.Close()
	}
	err := in.lease.Release()
	for _, undo := range in.undo {
		undo()
	}
	return err
}
