package agent

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

const (
	// cancelGrace is what a cancelled command gets between SIGINT and SIGKILL.
	cancelGrace = 200 * time.Millisecond
	// signalGrace is what it gets to clean up after a signal that Sable passes on. The host waits for 5 seconds.
	signalGrace = 2 * time.Second
	// backupDelay makes the guest's timeout fire after the host's. The guest's matters only while the host is stopped, as by
	// Ctrl-Z.
	backupDelay = 250 * time.Millisecond
)

// call is a command or a cell in progress.
type call struct {
	*protocol.Call
	conn    *protocol.Conn
	stopped chan protocol.Reason
	signal  atomic.Int32 // that of the stop, if it has one
	standby *process     // nil unless it serves this call

	meter // guarded by watchdog.mu
}

// stop asks the call to end. The first reason counts.
func (c *call) stop(reason protocol.Reason) {
	select {
	case c.stopped <- reason:
	default:
	}
}

// send passes output on. If it cannot, the host has gone and so will the guest.
func (c *call) send(kind protocol.Kind, p []byte) { _ = c.conn.Send(kind, p) }

func (g *guest) call(conn *protocol.Conn, request *protocol.Call) (protocol.Listed, error) {
	if request == nil || len(request.Argv) == 0 {
		return protocol.Listed{}, protocol.ErrProtocol
	}
	if err := g.runtime.prepare(request); err != nil {
		return protocol.Listed{}, err
	}
	c := &call{Call: request, conn: conn, stopped: make(chan protocol.Reason, 1), standby: g.takeStandby(request)}
	defer func() {
		// A shell has read all of a cell before it runs any.
		inUse := c.process != nil && request.Cell == nil && len(tagged(g.procs.list(), c.process.tag)) > 0
		if c.standby != nil { // a pooled call should not wait for this, and the folder has room
			go g.runtime.release(request, inUse)
		} else {
			g.runtime.release(request, inUse)
		}
	}()

	before := g.tracker.begin(conn)
	g.watchdog.begin(c, before)
	run := g.runCommand
	if request.Cell != nil {
		run = g.runCell
	}
	exit, err := run(c)
	if failed, ok := errors.AsType[*execError](err); ok {
		c.send(protocol.KindStarted, nil)
		c.send(protocol.KindStderr, []byte("sable: "+failed.message+"\n"))
		exit, err = protocol.Exit{Code: failed.code, NotExecuted: true, PidsHit: failed.pids}, nil
	}
	g.watchdog.end(c, &exit)
	if err != nil {
		return protocol.Listed{}, err
	}
	// In this order, what the call's own jobs write from now on goes to the next result.
	exit.Marked = !request.SkipEarlier && g.earlier.mark(request.ID)
	if c.process != nil {
		g.earlier.adopt(c.process)
	}
	if request.Cell == nil && c.process != nil || exit.StateLost && c.process.hasExited() {
		g.procs.forget(c.process)
	}
	if err := conn.SendJSON(protocol.KindExit, exit); err != nil {
		return protocol.Listed{}, err
	}
	after, listed := g.tracker.end(conn, before)
	listed.DiskHit = g.watchdog.disk.settle(after)
	listed.Idle = listed.Quiet || g.onlyShellsLeft()
	listed.Quiet = listed.Quiet && g.earlier.idle()
	return listed, nil
}

// launch returns the call's process. Once its output is attached, c.instructStandby must be called.
func (g *guest) launch(c *call) (*process, error) {
	// A child that was stopped before its exec would be waited for without end.
	g.freezer.mu.RLock()
	defer g.freezer.mu.RUnlock()
	if g.freezer.thawed != nil {
		if c.standby != nil {
			g.discard(c.standby)
		}
		return nil, errdefs.Invalidf("the sandbox is paused; resume it first")
	}
	if c.standby == nil {
		if c.Shell != nil {
			if err := g.inheritShell(c.Call); err != nil {
				return nil, err
			}
		}
		return g.starter.start(c.Call)
	}
	if !c.Stdin {
		c.standby.stdin.Close()
		c.standby.stdin = nil
	}
	return c.standby, nil
}

// discard ends a process that no call is waiting for, and all that it started.
func (g *guest) discard(p *process) {
	g.procs.killTree(p, nil)
	<-p.exited
	g.procs.forget(p)
	p.drain()
	p.closeAll()
}

// started tells the host that the call's time has begun, and listens to it from then on.
func (g *guest) started(c *call, p *process, input *process) (done func()) {
	g.watchdog.watch(c, p)
	c.send(protocol.KindStarted, fmt.Appendf(nil, `{"PID":%d}`, p.pid)) // a protocol.Started, without the cost of a first use of its type
	go func() {
		for {
			kind, data, err := c.conn.Recv()
			switch {
			case err != nil:
				c.stop(protocol.ReasonCancel)
				return
			case input == nil || input.stdin == nil:
			case kind == protocol.KindData:
				data = g.takeInterrupts(input, data)
				if len(data) > 0 { // gVisor would block on none
					if _, err := input.stdin.Write(data); err != nil {
						return // the stream's window then holds the host back
					}
					input.lineOpen = !bytes.ContainsAny(data[len(data)-1:], "\r\n")
				}
			default:
				input.endInput()
			}
		}
	}()
	if c.Timeout <= 0 {
		return func() {}
	}
	return g.freezer.clock.AfterFunc(c.Timeout+backupDelay, func() { c.stop(protocol.ReasonTimeout) })
}

func (g *guest) runCommand(c *call) (protocol.Exit, error) {
	begun := time.Now()
	p, err := g.launch(c)
	if err != nil {
		return protocol.Exit{}, err
	}
	defer g.started(c, p, p)()
	p.attach(c.send)
	c.instructStandby()

	var reason protocol.Reason
	select {
	case <-p.exited:
	case reason = <-c.stopped:
		if p.hasExited() {
			reason = ""
			break
		}
		if c.Shell != nil {
			g.stopShell(p, reason, nil)
		} else if reason == protocol.ReasonCancel {
			signal, grace := unix.SIGINT, cancelGrace
			if passed := c.signal.Load(); passed != 0 {
				signal, grace = unix.Signal(passed), signalGrace
			}
			_ = unix.Kill(-p.pid, signal)
			select {
			case <-p.exited:
			case <-time.After(grace):
			}
		}
		g.procs.killTree(p, nil)
		<-p.exited
	}
	if p.terminal {
		p.drain()
		p.slave.Close()
	} else {
		p.endInput()
		p.awaitOutput()
	}
	exit := p.exit()
	exit.Stopped, exit.Wall = reason, p.ended.Sub(begun)
	return exit, nil
}

// control acts on a call from another stream, where no unread stdin can be in its way.
func (g *guest) control(request *protocol.Request) error {
	c, p := g.watchdog.find(request.ID)
	switch {
	case p == nil || p.hasExited():
		return errdefs.Invalidf("%w", os.ErrProcessDone)
	case request.Op == protocol.OpStop:
		c.signal.Store(int32(unix.SignalNum(request.Signal)))
		c.stop(request.Reason)
		return nil
	case request.Op == protocol.OpResize:
		if !p.terminal || request.Size == nil {
			return errdefs.Invalidf("the command has no terminal to resize; start it with one")
		}
		return p.resize(*request.Size)
	}
	switch signal := unix.SignalNum(request.Signal); signal {
	case 0:
		return errdefs.Invalidf("%q is not a signal; use a name such as SIGTERM", request.Signal)
	case unix.SIGKILL:
		g.procs.killTree(p, nil)
		return nil
	default:
		return unix.Kill(-p.pid, signal)
	}
}
