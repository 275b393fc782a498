package jailer

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/parcel"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// importPatience bounds a parent's imports.
const importPatience = 5 * time.Minute

// parent is a confined Python that is forked into each sandbox of its nursery.
type parent struct {
	wall.Backend // for its name and capabilities
	nursery      *nursery
	python       *Instance
	requests     *os.File
	legacy       legacy
	done         chan struct{}
	close        func() error
}

// StartParent implements wall.Forker for b.
func StartParent(ctx context.Context, b wall.Backend, plan *wall.Plan, python *wire.Call) (wall.Parent, error) {
	n, err := startNursery(ctx, plan, b.Capabilities().Level)
	if err != nil {
		return nil, err
	}
	p := &parent{Backend: b, nursery: n, done: make(chan struct{})}
	if p.Serves(plan) {
		p.python, err = n.nest(ctx, plan, func(ctx context.Context, in *Instance) error { return p.startPython(ctx, in, python) })
	} else {
		err = fault.Unsupportedf("that takes fewer than %d mounts, and scratch space in memory or root", maxMounts)
	}
	if err := errors.Join(err, n.release()); err != nil {
		p.requests.Close()
		return nil, err
	}
	go func() {
		p.python.child.wait()
		close(p.done)
	}()
	p.close = sync.OnceValue(func() error {
		p.python.child.kill()
		<-p.done
		return errors.Join(p.requests.Close(), p.python.Destroy())
	})
	return p, nil
}

func (p *parent) startPython(ctx context.Context, in *Instance, python *wire.Call) (err error) {
	in.User.Release()
	in.User = p.nursery.User.Borrow()
	config := &jail.Parent{Config: jail.Config{Version: wire.Version}, Python: python}
	config.Scratch = jail.Scratch{Size: min(in.Plan.Disk, in.Plan.Memory/2), Inodes: in.Plan.Inodes()}
	// What a sandbox can write must not be there to import.
	readOnly := slices.DeleteFunc(slices.Clone(in.Plan.Mounts), func(m mounts.Mount) bool { return m.Writable })
	if err := in.DescribeMounts(&config.Config, readOnly); err != nil {
		return err
	}
	p.nursery.redirect(&config.Config)
	var theirs *os.File
	if p.requests, theirs, err = parcel.Pair(unix.SOCK_SEQPACKET); err != nil {
		return err
	}
	config.Requests = in.Pass(theirs)
	err = in.bear(jail.Birth{Mode: "parent"}, p.nursery.Group, true)
	if theirs.Close(); err == nil {
		err = in.SetUp(ctx, config)
	}
	if err != nil {
		return err
	}
	_ = p.requests.SetReadDeadline(time.Now().Add(importPatience))
	stop := context.AfterFunc(ctx, func() { _ = p.requests.SetReadDeadline(time.Unix(1, 0)) })
	_, err = p.requests.Read(make([]byte, 8))
	if !stop() {
		return ctx.Err()
	}
	if err != nil {
		return fault.Unsupportedf("the parent did not start (%s)", inert.LastLine(in.Postmortem().Log, 300))
	}
	p.legacy, err = examineParent(in.child.pid)
	return err
}

// maxMounts leaves room in one message for a guest's other descriptors.
const maxMounts = parcel.MaxDescriptors - 53

func (p *parent) Serves(plan *wall.Plan) bool {
	// An ordinary user's larger scratch space is a host folder, which the nursery cannot reach.
	return len(plan.Mounts) < maxMounts && (plan.ScratchInMemory() || p.nursery.User.Own)
}

func (p *parent) Done() <-chan struct{} { return p.done }
func (p *parent) Close() error          { return p.close() }

func (p *parent) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	in, err := p.nursery.nest(ctx, plan, p.build)
	if err != nil {
		return nil, err
	}
	return forked{in, p.legacy}, nil
}

// build is the native back end's, with the image in place already.
func (p *parent) build(ctx context.Context, in *Instance) error {
	config := &jail.Config{Version: wire.Version, Routes: in.Plan.Routes, Fork: &jail.Fork{}}
	if err := in.describeOwnFiles(ctx, config); err != nil {
		return err
	}
	p.nursery.redirect(config)
	code, ceiling := in.Limits()
	join, err := in.Limit(ceiling, &code)
	if err != nil {
		return err
	}
	config.Cgroup = in.HoldLimits(join, true)
	if err := p.passCgroup(in, config); err != nil {
		return err
	}
	if config.Fork.Requests, err = in.passCopy(p.requests); err != nil {
		return fault.Unavailablef("the pool has been closed: %w", err)
	}
	birth := jail.Birth{Mode: "native", UID: wall.UID}
	if in.User.Own {
		birth.UID = in.User.UID
	}
	if err := in.bear(birth, in.Group, false); err != nil {
		return err
	}
	return in.SetUp(ctx, config)
}

// passCgroup replaces the host's paths in config.Cgroup.
func (p *parent) passCgroup(in *Instance, config *jail.Config) error {
	c := config.Cgroup
	if c == nil {
		return nil
	}
	for _, counter := range []*string{&c.Counters.OOM, &c.Counters.Pids, &c.Counters.CPU, &c.Counters.Peak} {
		fd, err := unix.Open(*counter, unix.O_PATH|unix.O_CLOEXEC, 0)
		if *counter = ""; err == nil { // a kernel need not have them all
			*counter = "/proc/self/fd/" + strconv.Itoa(in.Pass(os.NewFile(uintptr(fd), "counter")))
		}
	}
	if c.Dir == "" {
		return nil
	}
	door, err := in.Group.CodeDoor()
	if err != nil {
		return err
	}
	c.Dir, config.Fork.Door = heldCgroups+strings.TrimPrefix(c.Dir, p.nursery.Group.Base()), in.Pass(door)
	return nil
}

func (in *Instance) passCopy(f *os.File) (number int, err error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return 0, err
	}
	var copied int
	if closed := raw.Control(func(fd uintptr) { copied, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil || err != nil {
		return 0, errors.Join(closed, err)
	}
	return in.Pass(os.NewFile(uintptr(copied), f.Name())), nil
}
