// Package guest is the body of sable-guest: it runs commands, hosts
// interpreters and serves files for the host, over one stream.
//
// The guest has the same uid as the code, so file calls have only the code's
// privileges; harden and the code's seccomp filter keep the code away from it.
package guest

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sable/sable/internal/seccomp"
	"github.com/sable/sable/internal/version"
	"github.com/sable/sable/internal/wire"
)

// Options is what a set-up step that ran in this process hands to the guest.
type Options struct {
	// Runtime is a writable view of the folder that the code sees read-only.
	Runtime *os.Root
	// HasDrivers says that those of every language are there already.
	HasDrivers bool
	// Cgroup is the code's own, if it has one.
	Cgroup *Cgroup
	// Privileged says that the main thread has CAP_SYS_ADMIN in its permitted
	// set. Each command then gets a cgroup namespace, and the kernel keeps the
	// code from changing the priority of any of the guest's threads.
	Privileged bool
	// AsUser says that the guest is root, with no capability but CAP_SETFCAP. Each
	// command then gets a user namespace in which that id is wall.UID.
	AsUser bool
	// Threads, if not 0, is the guest's share of a limit on processes that binds
	// the code too. The guest takes all of it before the code can.
	Threads int
	// Confine, if not nil, binds the main thread, and so the code, but not the
	// guest's other threads. It must keep the code from signalling those.
	Confine func() error
	// Sealed says that a signal to every process reaches only the code.
	Sealed bool
	// Parent, if not nil, is where the standby comes from.
	Parent *Parent
	// Rules are more seccomp rules for the code.
	Rules []seccomp.Rule

	// rootThreads were made before the guest changed its user. gVisor goes on counting them as root's.
	rootThreads int
}

type guest struct {
	options Options
	session *yamux.Session
	heard   atomic.Uint64
	onMain  chan func()
	turns   turns
	procs   *procs
	standby atomic.Pointer[standby]
	parent  atomic.Pointer[Parent]
	used    atomic.Bool // a process has been started

	// Set by hello, and fixed once ready is.
	ready        atomic.Bool
	config       wire.Config
	launcher     *launcher
	runtime      *runtimeDir
	tracker      *tracker
	copies       *copies
	monitor      *monitor
	interpreters interpreters
	freezer      freezer
}

// Serve answers the host until the stream ends, then kills all the code. It
// must be called on the main thread, which it keeps for starting processes:
// they inherit that thread's capability sets.
func Serve(stream io.ReadWriteCloser, options Options) error {
	if err := harden(&options); err != nil {
		return err
	}
	if options.Confine != nil {
		if err := options.Confine(); err != nil {
			return err
		}
	}
	g := &guest{options: options, onMain: make(chan func()), turns: newTurns(), procs: newProcs(options.Sealed)}
	g.parent.Store(options.Parent)
	var err error
	if g.session, err = wire.GuestSession(stream, &g.heard); err != nil {
		return err
	}
	defer g.procs.killAll()
	ended := make(chan error, 2)
	go func() {
		for {
			stream, err := g.session.AcceptStream()
			if err != nil {
				ended <- nil
				return
			}
			go g.handle(stream, ended)
		}
	}()
	for {
		select {
		case f := <-g.onMain:
			f()
		case err := <-ended:
			return err
		}
	}
}

func (g *guest) hello(config *wire.Config) (wire.Hello, error) {
	if config == nil || config.Version != wire.Version {
		return wire.Hello{}, wire.ErrVersion
	}
	g.config = *config
	var err error
	if g.launcher, err = newLauncher(g); err != nil {
		return wire.Hello{}, err
	}
	if g.runtime, err = openRuntime(g.options.Runtime, config.Runtime); err != nil {
		return wire.Hello{}, err
	}
	g.runtime.hasDrivers = g.options.HasDrivers
	if g.launcher.preload, err = g.mendStatx(); err != nil {
		return wire.Hello{}, err
	}
	if g.tracker, err = newTracker(config, g.procs); err != nil {
		return wire.Hello{}, err
	}
	g.copies = newCopies(config, g.tracker.set)
	if g.monitor, err = newMonitor(g); err != nil {
		return wire.Hello{}, err
	}
	if err = g.startRelay(); err != nil {
		return wire.Hello{}, err
	}
	g.ready.Store(true)
	if !g.runtime.hasDrivers && !onGVisor() {
		// Most first calls need these, and the host is now busy recording that call. It reports a failure.
		go func() { _ = g.runtime.prepare(&wire.Call{Library: "python"}) }()
	}
	return wire.Hello{Version: wire.Version, Release: version.Stamp}, nil
}

// awaitSilence returns when the host has stopped sending heartbeats. It counts
// its own steps, not the clock, so time spent frozen is not silence.
func (g *guest) awaitSilence() error {
	const steps = 4
	for silent, last := 0, g.heard.Load(); silent < steps; silent++ {
		time.Sleep(g.config.Heartbeat / steps)
		if heard := g.heard.Load(); heard != last {
			silent, last = -1, heard
		}
	}
	return errors.New("the host stopped sending heartbeats")
}
