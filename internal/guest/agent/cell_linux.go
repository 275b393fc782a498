package agent

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

const (
	// interruptGrace is how long a cell may take to answer SIGINT before its
	// interpreter is killed.
	interruptGrace = 2 * time.Second
	// interruptEvery repeats the signal, which a cell misses inside os.system.
	interruptEvery = 100 * time.Millisecond
)

// interpreter returns the call's interpreter, started if need be. lost is set
// if an earlier one died between cells.
func (g *guest) interpreter(c *call) (p *process, lost bool, err error) {
	known, _ := g.interpreters.Load(c.Cell.Interpreter)
	old, _ := known.(*process)
	if old != nil {
		if !old.hasExited() {
			return old, false, nil
		}
		g.procs.forget(old)
		old.state.Close()
	}
	if p, err = g.launch(c); err == nil {
		g.interpreters.Store(c.Cell.Interpreter, p)
	}
	return p, old != nil, err
}

// retire ends an interpreter that is between cells, and all that it started.
func (g *guest) retire(name string) {
	if p, ok := g.interpreters.LoadAndDelete(name); ok {
		g.discard(p.(*process))
	}
	g.shells.forget(name)
}

func (g *guest) runCell(c *call) (protocol.Exit, error) {
	begun := time.Now()
	p, lost, err := g.interpreter(c)
	if err != nil {
		return protocol.Exit{}, err
	}
	defer g.started(c, p, nil)()
	marks := &cellMarks{began: make(chan struct{}), done: make(chan struct{}), inCell: !p.hadCell}
	handlesSignals := p.hadCell
	p.hadCell = true
	g.earlier.release(p)
	p.attach(func(kind protocol.Kind, data []byte) {
		if kind != protocol.KindReport {
			c.send(kind, data)
			return
		}
		before, own, after := marks.scan(data)
		g.earlier.send(p, kind, before)
		if len(own) > 0 {
			c.send(kind, own)
		}
		g.earlier.send(p, kind, after)
	})
	c.instructStandby()
	go func() { _, _ = p.reports.Write(c.Cell.Request) }() // fails only if the interpreter has died

	var reason protocol.Reason
	select {
	case <-marks.done:
	case <-p.exited:
	case reason = <-c.stopped:
		if marks.isDone() {
			reason = ""
			break
		}
		if c.Shell != nil {
			g.stopShell(p, reason, slices.DeleteFunc(slices.Clone(c.earlier), func(info procInfo) bool { return info.pid == p.pid }))
			<-p.exited
		} else {
			g.interrupt(p, marks, c.earlier, handlesSignals)
		}
	}
	p.drain()
	exit := protocol.Exit{Code: marks.code}
	if !marks.isDone() || p.hasExited() {
		<-p.exited
		exit, lost = p.exit(), true
		g.interpreters.Delete(c.Cell.Interpreter)
	}
	if c.Shell != nil {
		exit.Restorable = g.endShellCell(c, p, marks, reason != "")
	}
	exit.Stopped, exit.StateLost, exit.Wall = reason, lost, time.Since(begun)
	return exit, nil
}

// interrupt ends a cell and what it started, and the interpreter only if it
// must. earlier are the processes from before the cell. An interpreter that
// already handles signals gets them even if the cell has not begun, since a
// background task may be what holds it up.
func (g *guest) interrupt(p *process, marks *cellMarks, earlier []procInfo, handlesSignals bool) {
	spare := append([]procInfo{{pid: p.pid}}, earlier...)
	giveUp := time.After(interruptGrace)
	for next := marks.began; ; next = nil {
		var again <-chan time.Time
		if next == nil || handlesSignals {
			again = time.After(interruptEvery)
		}
		select {
		case <-next:
		case <-again:
		case <-marks.done:
			g.procs.killTree(p, spare)
			return
		case <-p.exited:
			g.procs.killTree(p, nil)
			return
		case <-giveUp:
			g.procs.killTree(p, nil)
			<-p.exited
			return
		}
		_ = unix.Kill(p.pid, unix.SIGINT)
		g.procs.killTree(p, spare)
	}
}

// cellMarks finds the lines "begin" and "done N" among a driver's reports.
type cellMarks struct {
	began, done chan struct{}
	code        int // valid once done is closed

	line     []byte // the start of the current line
	hasBegun bool
	inCell   bool // reports are the cell's: from "begin", or from a new interpreter's start, to "done"
}

// scan also splits data into the cell's own reports, and those of threads and callbacks on either side of it.
func (m *cellMarks) scan(data []byte) (before, own, after []byte) {
	const longest = 16
	from, to, at := len(data), len(data), 0
	if m.inCell {
		from = 0
	}
	for part := range bytes.Lines(data) {
		at += len(part)
		m.line = append(m.line, part[:min(len(part), longest-len(m.line))]...)
		if part[len(part)-1] != '\n' {
			break
		}
		line := string(m.line)
		m.line = m.line[:0]
		if line == "begin\n" && !m.hasBegun {
			m.hasBegun, m.inCell, from = true, true, min(from, at)
			if len(part) == len(line) { // else its start has gone with the earlier reports, and so must its end
				from = min(from, at-len(part))
			}
			close(m.began)
		} else if len(line) > 6 && line[:5] == "done " && !m.isDone() {
			if code, err := strconv.Atoi(line[5 : len(line)-1]); err == nil {
				m.code, m.inCell, to = code&0xff, false, at
				close(m.done)
			}
		}
	}
	from = min(from, to)
	return data[:from], data[from:to], data[to:]
}

func (m *cellMarks) isDone() bool { return isClosed(m.done) }
