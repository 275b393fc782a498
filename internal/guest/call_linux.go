package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wire"
)

const (
	// cancelGrace is what a cancelled command gets between SIGINT and SIGKILL.
	cancelGrace = 200 * time.Millisecond
	// backupDelay puts the guest's timer behind the host's. It matters when the
	// host is stopped, as by Ctrl-Z.
	backupDelay = 250 * time.Millisecond
)

// call is a command or a cell in progress.
type call struct {
	*wire.Call
	conn    *wire.Conn
	stopped chan wire.Reason
	standby *process // nil unless it serves this call

	meter // guarded by monitor.mu
}

// stop asks the call to end. The first reason counts.
func (c *call) stop(reason wire.Reason) {
	select {
	case c.stopped <- reason:
	default:
	}
}

// send passes output on. If it cannot, the host has gone and so will the guest.
func (c *call) send(kind wire.Kind, p []byte) { _ = c.conn.Send(kind, p) }

func (g *guest) call(conn *wire.Conn, request *wire.Call) (wire.Listed, error) {
	if request == nil || len(request.Argv) == 0 {
		return wire.Listed{}, wire.ErrProtocol
	}
	if err := g.runtime.prepare(request); err != nil {
		return wire.Listed{}, err
	}
	c := &call{Call: request, conn: conn, stopped: make(chan wire.Reason, 1), standby: g.takeStandby(request)}
	defer func() {
		inUse := c.process != nil && len(tagged(g.procs.list(), c.process.tag)) > 0
		if c.standby != nil { // its caller is in a hurry, and the folder has room
			go g.runtime.release(request, inUse)
		} else {
			g.runtime.release(request, inUse)
		}
	}()

	before := g.tracker.begin(conn)
	g.monitor.begin(c, before)
	run := g.runCommand
	if request.Cell != nil {
		run = g.runCell
	}
	exit, err := run(c)
	if refused, ok := errors.AsType[*refusal](err); ok {
		c.send(wire.KindStarted, nil)
		c.send(wire.KindStderr, []byte("sable: "+refused.message+"\n"))
		exit, err = wire.Exit{Code: refused.code, PidsHit: refused.pids}, nil
	}
	g.monitor.end(c, &exit)
	if err != nil {
		return wire.Listed{}, err
	}
	if request.Cell == nil && c.process != nil || exit.StateLost && c.process.hasExited() {
		g.procs.forget(c.process)
	}
	if err := conn.SendJSON(wire.KindExit, exit); err != nil {
		return wire.Listed{}, err
	}
	after, listed := g.tracker.end(conn, before)
	listed.DiskHit = g.monitor.disk.settle(after)
	return listed, nil
}

// launch returns the call's process. Once its output is attached, c.order must be called.
func (g *guest) launch(c *call) (*process, error) {
	// A child that was stopped before its exec would be waited for without end.
	g.freezer.mu.RLock()
	defer g.freezer.mu.RUnlock()
	if g.freezer.thawed != nil {
		if c.standby != nil {
			g.discard(c.standby)
		}
		return nil, fault.Invalidf("the sandbox is paused; resume it first")
	}
	if c.standby == nil {
		return g.launcher.start(c.Call)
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
	p.closeAll()
}

// started tells the host that the call's time has begun, and listens to it from then on.
func (g *guest) started(c *call, p *process, input *process) (done func()) {
	g.monitor.watch(c, p)
	c.send(wire.KindStarted, fmt.Appendf(nil, `{"PID":%d}`, p.pid)) // a wire.Started, without the cost of a first use of its type
	go func() {
		for {
			kind, data, err := c.conn.Recv()
			switch {
			case err != nil:
				c.stop(wire.ReasonCancel)
				return
			case input == nil || input.stdin == nil:
			case kind == wire.KindData:
				if data = g.takeInterrupts(input, data); len(data) > 0 { // gVisor would block on none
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
	return g.freezer.clock.AfterFunc(c.Timeout+backupDelay, func() { c.stop(wire.ReasonTimeout) })
}

func (g *guest) runCommand(c *call) (wire.Exit, error) {
	begun := time.Now()
	p, err := g.launch(c)
	if err != nil {
		return wire.Exit{}, err
	}
	defer g.started(c, p, p)()
	p.attach(c.send)
	c.order()

	var reason wire.Reason
	select {
	case <-p.exited:
	case reason = <-c.stopped:
		if p.hasExited() {
			reason = ""
			break
		}
		if reason == wire.ReasonCancel {
			_ = unix.Kill(-p.pid, unix.SIGINT)
			select {
			case <-p.exited:
			case <-time.After(cancelGrace):
			}
		}
		g.procs.killTree(p, nil)
		<-p.exited
	}
	p.detach()
	if p.terminal {
		p.slave.Close()
	} else {
		p.endInput()
	}
	exit := p.exit()
	exit.Stopped, exit.Wall = reason, p.ended.Sub(begun)
	return exit, nil
}

// control acts on a call from another stream, where no unread stdin can be in its way.
func (g *guest) control(request *wire.Request) error {
	c, p := g.monitor.find(request.ID)
	switch {
	case p == nil || p.hasExited():
		return fault.Invalidf("%w", os.ErrProcessDone)
	case request.Op == wire.OpStop:
		c.stop(request.Reason)
		return nil
	case request.Op == wire.OpResize:
		if !p.terminal || request.Size == nil {
			return fault.Invalidf("the command has no terminal to resize; start it with one")
		}
		return p.resize(*request.Size)
	}
	switch signal := unix.SignalNum(request.Signal); signal {
	case 0:
		return fault.Invalidf("%q is not a signal; use a name such as SIGTERM", request.Signal)
	case unix.SIGKILL:
		g.procs.killTree(p, nil)
		return nil
	default:
		return unix.Kill(-p.pid, signal)
	}
}
