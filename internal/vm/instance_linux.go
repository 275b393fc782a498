package vm

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/jailer"
	"github.com/sable/sable/internal/vm/boot"
	"github.com/sable/sable/internal/vm/kernel"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const (
	bootTimeout         = 30 * time.Second
	emulatedBootTimeout = 3 * time.Minute
	// lastWords is how long a VM whose stream has ended gets to say why.
	lastWords = time.Second
)

var errEnded = errors.New("the monitor ended")

// instance is one VM. The jailer's own stream leads to the guest that supervises the monitor.
type instance struct {
	*jailer.Instance
	monitor    *Monitor
	kernel     *kernel.Kernel
	kernelPath string
	machine    Machine
	console    console
	stream     *os.File

	unconfinable bool  // this start failed for want of namespaces
	unconfined   error // why an earlier one did
}

// boot bounds the wait for a VM by ending its monitor, which ends every wait of talk's.
func (v *instance) boot(ctx context.Context, connect Connect, l *layout) error {
	limit := bootTimeout
	if v.monitor.Emulated {
		limit = emulatedBootTimeout
	}
	limit = cmp.Or(v.monitor.BootTimeout, limit)
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	stop := context.AfterFunc(bounded, func() { v.Instance.Stream().Close() })
	err := v.talk(connect, l)
	late := !stop()
	if _, refused := errors.AsType[*wire.Failure](err); !late && (err == nil || refused || errors.Is(err, wire.ErrVersion)) {
		return err
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	said := cmp.Or(v.Postmortem().Log, "nothing")
	remedy := "check that " + v.kernelPath + " boots under " + v.monitor.Name + " on this machine"
	switch {
	case late:
		if !v.monitor.Emulated {
			remedy += ", whose KVM may not work if it is itself a VM"
		}
		return fault.Unavailablef("the VM did not boot within %s, and its console ends with: %s; %s", limit, said, remedy)
	case errors.Is(err, fault.ErrUnavailable):
		return err
	}
	return fault.Unavailablef("the VM ended while it booted, and its console ends with: %s; %s", said, remedy)
}

// talk takes the VM from a running monitor to a guest that waits for its session.
func (v *instance) talk(connect Connect, l *layout) error {
	if err := wire.NewConn(v.Instance.Stream(), wire.MaxGuestFrame).Expect(wire.KindOK, nil); err != nil {
		return errEnded
	}
	stream, err := connect(v.console.ended)
	if err != nil {
		return err
	}
	v.stream = stream
	conn := wire.NewConn(stream, wire.MaxGuestFrame)
	var hello wire.Hello
	if err := conn.Expect(wire.KindOK, &hello); err != nil {
		return err
	} else if hello.Version != wire.Version {
		return wire.ErrVersion
	}
	plan := v.Plan
	config := &boot.Config{Now: time.Now(), Memory: plan.Memory, CPUs: plan.CPUs, Pids: plan.Pids, OpenFiles: plan.OpenFiles, Disks: l.disks, Copies: l.copies}
	_, _ = rand.Read(config.Seed[:]) // it cannot fail
	if err := conn.SendJSON(wire.KindRequest, config); err != nil {
		return err
	}
	if err := conn.Expect(wire.KindOK, &l.wall.Cgroup); err != nil {
		return err
	}
	if err := conn.SendJSON(wire.KindRequest, &l.wall); err != nil {
		return err
	}
	return conn.Expect(wire.KindOK, nil)
}

func (v *instance) Stream() io.ReadWriteCloser { return v.stream }

func (v *instance) Postmortem() wall.Postmortem {
	v.console.await(lastWords)
	last := v.Instance.Postmortem()
	v.console.await(lastWords)
	said := v.console.end()
	return wall.Postmortem{OOM: last.OOM || strings.HasSuffix(said, boot.OutOfMemory), Log: cmp.Or(said, inert.Line(last.Log, 300))}
}

func (v *instance) Destroy() error {
	defer v.release()
	return v.Instance.Destroy()
}

func (v *instance) release() {
	for _, c := range v.machine.kept {
		c.Close()
	}
	v.stream.Close()
}
