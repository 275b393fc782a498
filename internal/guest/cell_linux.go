package guest

import (
	"bytes"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/wire"
)

const (
	// interruptGrace is how long a cell may take to answer SIGINT before its
	// interpreter is killed.
	interruptGrace = 2 * time.Second
	// interruptEvery repeats the signal, which a cell misses inside os.system.
	interruptEvery = 100 * time.Millisecond
)

// interpreters holds the stateful interpreters by name. The host sends each one
// cell at a time.
type interpreters struct {
	mu     sync.Mutex
	byName map[string]*process
}

// interpreter returns the call's interpreter, started if need be. lost is set
// if an earlier one died between cells.
func (g *guest) interpreter(c *call) (p *process, lost bool, err error) {
	in, name := &g.interpreters, c.Cell.Interpreter
	in.mu.Lock()
	old := in.byName[name]
	in.mu.Unlock()
	if old != nil {
		if !old.hasExited() {
			return old, false, nil
		}
		g.procs.forget(old)
	}
	if p, err = g.launch(c); err == nil {
		in.set(name, p)
	}
	return p, old != nil, err
}

func (in *interpreters) set(name string, p *process) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.byName == nil {
		in.byName = map[string]*process{}
	}
	if in.byName[name] = p; p == nil {
		delete(in.byName, name)
	}
}

// retire ends an interpreter that is between cells, and all that it started.
func (g *guest) retire(name string) {
	in := &g.interpreters
	in.mu.Lock()
	p := in.byName[name]
	delete(in.byName, name)
	in.mu.Unlock()
	if p != nil {
		g.discard(p)
	}
}

func (g *guest) runCell(c *call) (wire.Exit, error) {
	begun := time.Now()
	p, lost, err := g.interpreter(c)
	if err != nil {
		return wire.Exit{}, err
	}
	defer g.started(c, p, nil)()
	marks := &cellMarks{began: make(chan struct{}), done: make(chan struct{})}
	p.attach(func(kind wire.Kind, data []byte) {
		c.send(kind, data)
		if kind == wire.KindReport {
			marks.scan(data)
		}
	})
	c.order()
	go func() { _, _ = p.reports.Write(c.Cell.Request) }() // fails only if the interpreter has died

	var reason wire.Reason
	select {
	case <-marks.done:
	case <-p.exited:
	case reason = <-c.stopped:
		if marks.isDone() {
			reason = ""
			break
		}
		g.interrupt(p, marks, c.earlier)
	}
	p.detach()
	exit := wire.Exit{Code: marks.code}
	if !marks.isDone() || p.hasExited() {
		<-p.exited
		exit, lost = p.exit(), true
		g.interpreters.set(c.Cell.Interpreter, nil)
	}
	exit.Stopped, exit.StateLost, exit.Wall = reason, lost, time.Since(begun)
	return exit, nil
}

// interrupt ends a cell and what it started, and the interpreter only if it
// must. earlier are the processes from before the cell.
func (g *guest) interrupt(p *process, marks *cellMarks, earlier []procInfo) {
	spare := append([]procInfo{{pid: p.pid}}, earlier...)
	giveUp := time.After(interruptGrace)
	for next := marks.began; ; next = nil {
		var again <-chan time.Time
		if next == nil {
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
}

func (m *cellMarks) scan(data []byte) {
	const longest = 16
	for part := range bytes.Lines(data) {
		m.line = append(m.line, part[:min(len(part), longest-len(m.line))]...)
		if part[len(part)-1] != '\n' {
			return
		}
		line := string(m.line)
		m.line = m.line[:0]
		if line == "begin\n" && !m.hasBegun {
			m.hasBegun = true
			close(m.began)
		} else if len(line) > 6 && line[:5] == "done " && !m.isDone() {
			if code, err := strconv.Atoi(line[5 : len(line)-1]); err == nil {
				m.code = code & 0xff
				close(m.done)
			}
		}
	}
}

func (m *cellMarks) isDone() bool {
	select {
	case <-m.done:
		return true
	default:
		return false
	}
}
