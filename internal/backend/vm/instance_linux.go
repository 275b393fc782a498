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

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/backend/vm/kernel"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

const (
	bootTimeout         = 30 * time.Second
	emulatedBootTimeout = 3 * time.Minute
	// exitLogWait is how long a VM whose stream has ended gets to say why.
	exitLogWait = time.Second
)

var errEnded = errors.New("the monitor ended")

// instance is one VM. The embedded Instance is the guest on the host that supervises the monitor; stream leads into the VM.
type instance struct {
	*launcher.Instance
	monitor    *Monitor
	kernel     *kernel.Kernel
	kernelPath string
	machine    Machine
	console    console
	stream     *os.File

	unconfinable bool  // this start failed for want of namespaces
	unconfined   error // why an earlier one did
}

// boot runs the handshake within the boot timeout. When that passes it ends the monitor, which makes the handshake fail.
func (v *instance) boot(ctx context.Context, connect Connect, l *layout) error {
	limit := bootTimeout
	if v.monitor.Emulated {
		limit = emulatedBootTimeout
	}
	limit = cmp.Or(v.monitor.BootTimeout, limit)
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	stop := context.AfterFunc(bounded, func() { v.Instance.Stream().Close() })
	err := v.handshake(connect, l)
	late := !stop()
	if _, refused := errors.AsType[*protocol.Failure](err); !late && (err == nil || refused || errors.Is(err, protocol.ErrVersion)) {
		return err
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	output := cmp.Or(v.Postmortem().Log, "nothing")
	remedy := "check that " + v.kernelPath + " boots under " + v.monitor.Name + " on this machine"
	switch {
	case late:
		if !v.monitor.Emulated {
			remedy += ", whose KVM may not work if it is itself a VM"
		}
		return errdefs.Unavailablef("the VM did not boot within %s, and its console ends with: %s; %s", limit, output, remedy)
	case errors.Is(err, errdefs.ErrUnavailable):
		return err
	}
	return errdefs.Unavailablef("the VM ended while it booted, and its console ends with: %s; %s", output, remedy)
}

// handshake takes the VM from a running monitor to a guest that waits for its session.
func (v *instance) handshake(connect Connect, l *layout) error {
	if err := protocol.NewConn(v.Instance.Stream(), protocol.MaxGuestFrame).Expect(protocol.KindOK, nil); err != nil {
		return errEnded
	}
	stream, err := connect(v.console.ended)
	if err != nil {
		return err
	}
	v.stream = stream
	conn := protocol.NewConn(stream, protocol.MaxGuestFrame)
	var hello protocol.Hello
	if err := conn.Expect(protocol.KindOK, &hello); err != nil {
		return err
	} else if hello.Version != protocol.Version {
		return protocol.ErrVersion
	}
	config := &l.init
	config.Now = time.Now()
	_, _ = rand.Read(config.Seed[:]) // it cannot fail
	if err := conn.Ask(config, &l.isolation.Cgroup); err != nil {
		return err
	}
	return conn.Ask(&l.isolation, nil)
}

func (v *instance) Stream() io.ReadWriteCloser { return v.stream }

func (v *instance) Postmortem() backend.Postmortem {
	v.console.await(exitLogWait)
	last := v.Instance.Postmortem()
	v.console.await(exitLogWait)
	output := v.console.end()
	return backend.Postmortem{OOM: last.OOM || strings.HasSuffix(output, vmmsg.OutOfMemory), Log: cmp.Or(output, termsafe.Line(last.Log, 300))}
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
