// Package agent is the body of sable-guest: it runs commands, hosts
// interpreters and serves files for the host, over one stream.
//
// The guest has the same uid as the code, so file calls have only the code's
// privileges; harden and the code's seccomp filter keep the code away from it.
// With a writable root it is root, and takes on a user's ids for each file call.
package agent

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/guest/fsdiff"
	"github.com/sable/sable/internal/guest/netproxy"
	"github.com/sable/sable/internal/guest/overlay"
	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/protocol"
)

// Options is what a set-up step that ran in this process hands to the guest.
type Options struct {
	// Runtime is a writable view of the folder that the code sees read-only.
	Runtime *os.Root
	// HasDrivers says that the drivers of every language are in Runtime already.
	HasDrivers bool
	// Cgroup is the code's own, if it has one.
	Cgroup *Cgroup
	// Privileged says that the main thread has CAP_SYS_ADMIN in its permitted
	// set. Each command then gets a cgroup namespace, and the kernel keeps the
	// code from changing the priority of any of the guest's threads.
	Privileged bool
	// AsUser says that the guest is root, with no capability but CAP_SETFCAP. Each
	// command then gets a user namespace in which that id is protocol.UID.
	AsUser bool
	// Root says that the guest is root, with setup.RootGuestCapabilities. Only then can Config have a Root.
	Root bool
	// Upper, if not nil, is the root's writable layer, which the host may ask for.
	Upper *overlay.Upper
	// EndOfStep, if not nil, is called when a step of a build has no code left, before the host takes its layer from outside.
	EndOfStep func() error
	// Baseline, if not nil, says that the root is a container's own, and is among the scratch space that is polled.
	Baseline *fsdiff.Baseline
	// Given are more folders that are to belong to the workspace's owner, as the copied ones do.
	Given []protocol.Text
	// Polled, if not 0, is open on the folder that holds a writable root's layers, which no file system caps.
	Polled int
	// Threads, if not 0, is the guest's share of a limit on processes that binds
	// the code too. The guest takes all of it before the code can.
	Threads int
	// Confine, if not nil, binds the main thread, and so the code, but not the
	// guest's other threads. It must keep the code from signalling those.
	Confine func() error
	// Sealed says that a signal to every process reaches only the code.
	Sealed bool
	// Zygote, if not nil, is asked for a fork in place of starting a new Python as the standby.
	Zygote *Zygote
	// Rules are more seccomp rules for the code.
	Rules []seccomp.Rule

	// rootThreads were made before the guest changed its user. gVisor goes on counting them as root's.
	rootThreads int
}

type guest struct {
	options   Options
	session   *yamux.Session
	heard     atomic.Uint64
	onMain    chan func()
	fileSlots fileSlots
	procs     *procs
	earlier   *earlier
	standby   atomic.Pointer[standby]
	zygote    atomic.Pointer[Zygote]
	watches   atomic.Int32 // of the host's
	used      atomic.Bool  // a process has been started

	// Set by hello, and fixed once ready is.
	ready        atomic.Bool
	config       protocol.Config
	account      *protocol.Account // the default user's; nil unless the root is writable
	starter      *starter
	runtime      *runtimeDir
	tracker      *tracker
	copies       *copies
	watchdog     *watchdog
	interpreters sync.Map // of name to *process; the host sends each one cell at a time
	shells       shellStates
	relay        *netproxy.Relay // nil without a network
	sizeCalls    *sizeCalls
	asked        []seccomp.Rule // of the filter that has a listener
	listenFlags  uintptr        // of that filter, or 0 if there is none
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
	g := &guest{options: options, onMain: make(chan func()), fileSlots: newFileSlots(), procs: newProcs(options.Sealed), earlier: newEarlier()}
	g.zygote.Store(options.Zygote)
	var err error
	if g.session, err = protocol.GuestSession(stream, &g.heard); err != nil {
		return err
	}
	defer func() {
		// The main thread may have the code's filter. A kill from it would wait for the guest to allow it, while it holds the guest's scheduler.
		var killing sync.WaitGroup
		killing.Go(g.procs.killAll)
		killing.Wait()
	}()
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

func (g *guest) hello(config *protocol.Config) (protocol.Hello, error) {
	if config == nil || config.Version != protocol.Version {
		return protocol.Hello{}, protocol.ErrVersion
	}
	if g.options.Root != (config.Root != nil) {
		return protocol.Hello{}, protocol.ErrProtocol
	}
	g.config = *config
	var err error
	if g.starter, err = newStarter(g); err != nil {
		return protocol.Hello{}, err
	}
	if g.runtime, err = openRuntime(g.options.Runtime, config.Runtime); err != nil {
		return protocol.Hello{}, err
	}
	g.runtime.hasDrivers = g.options.HasDrivers
	if err = g.runtime.edit(func() error { return g.runtime.write(protocol.GitFolder, config.Git) }); err != nil {
		return protocol.Hello{}, err
	}
	if err = g.prepareRoot(); err != nil {
		return protocol.Hello{}, err
	}
	if err = g.addUsual(); err != nil {
		return protocol.Hello{}, err
	}
	if err = errors.Join(g.addSudo(), g.fitToOneID()); err != nil {
		return protocol.Hello{}, err
	}
	if g.starter.preload, err = g.installStatxShim(); err != nil {
		return protocol.Hello{}, err
	}
	if err = g.startTracker(); err != nil {
		return protocol.Hello{}, err
	}
	g.copies = newCopies(config, g.tracker)
	if g.watchdog, err = newWatchdog(g); err != nil {
		return protocol.Hello{}, err
	}
	if err = g.startRelay(); err != nil {
		return protocol.Hello{}, err
	}
	g.listen()
	g.ready.Store(true)
	if !g.runtime.hasDrivers && !OnGVisor() {
		// Most first calls need Python's drivers, so write them while the host records that call. If this fails, the call tries
		// again and reports it.
		go func() { _ = g.runtime.prepare(&protocol.Call{Library: "python"}) }()
	}
	hello := protocol.Hello{Version: protocol.Version, Release: version.Stamp}
	if g.account != nil {
		hello.Account = *g.account
	}
	return hello, nil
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
