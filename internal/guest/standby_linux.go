package guest

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// standby is a Python that was started before the sandbox had an owner. It
// serves the first call, if that would have started the same one. Otherwise it
// is killed then, so that it uses none of the code's limits.
type standby struct {
	process *process
	program wire.Text
	dir     wire.Text
	env     []wire.Text
}

// isLate reports whether an order can set a variable, since no module reads it as it is imported.
func isLate(variable wire.Text) bool {
	name, _, _ := strings.Cut(string(variable), "=")
	return slices.Contains([]string{"SABLE_RESULTS", "LOGNAME", "E2B_SANDBOX", "E2B_SANDBOX_ID", "E2B_TEMPLATE_ID"}, name)
}

func (g *guest) standBy(call *wire.Call) (wire.Standby, error) {
	if call == nil || len(call.Argv) == 0 || g.used.Swap(true) {
		return wire.Standby{}, wire.ErrProtocol
	}
	if err := g.runtime.prepare(call); err != nil {
		return wire.Standby{}, err
	}
	s := &standby{program: call.Argv[0], dir: call.Dir, env: slices.Clone(call.Env)}
	call.Driver, call.Stdin = true, true
	var err error
	if s.process, err = g.startStandby(call); err != nil {
		return wire.Standby{}, err
	}
	g.standby.Store(s)
	return wire.Standby{PID: s.process.pid}, nil
}

func (g *guest) startStandby(call *wire.Call) (*process, error) {
	if parent := g.takeParent(); parent != nil {
		defer parent.close()
		return g.launcher.adopt(parent, call)
	}
	p, err := g.launcher.start(call)
	if err != nil {
		return nil, err
	}
	if _, err := p.awaitReady(); err != nil {
		g.discard(p)
		return nil, err
	}
	return p, nil
}

// awaitReady returns the id that a standby gives for itself. What it printed before is dropped.
func (p *process) awaitReady() (pid int, err error) {
	log, printed := capture.New(4<<10), p.pumps[:2]
	for _, pump := range printed {
		pump.attach(func(_ wire.Kind, data []byte) { _, _ = log.Write(data) })
	}
	var line [32]byte
	n, _ := p.reports.Read(line[:])
	for _, pump := range printed {
		pump.detach()
	}
	if number, ok := bytes.CutPrefix(line[:n], []byte("ready ")); ok {
		return strconv.Atoi(string(bytes.TrimSpace(number)))
	}
	text, _, _ := log.Bytes()
	return 0, fault.Invalidf("Python ended while it started (%s); preload only modules that the image has, with memory enough for them", inert.LastLine(string(text), 300))
}

// takeStandby returns the standby if it suits call, which may be nil. There is none afterwards.
func (g *guest) takeStandby(call *wire.Call) *process {
	g.used.Store(true)
	g.takeParent().close()
	s := g.standby.Swap(nil)
	if s == nil {
		return nil
	}
	if call != nil && s.suits(call) && !s.process.hasExited() {
		return s.process
	}
	g.discard(s.process)
	return nil
}

func (s *standby) suits(call *wire.Call) bool {
	env := slices.DeleteFunc(slices.Clone(call.Env), func(v wire.Text) bool { return isLate(v) && !slices.Contains(s.env, v) })
	return call.Driver && call.Argv[0] == s.program && (call.Dir == s.dir || call.Dir == wall.Home) && slices.Equal(env, s.env)
}

// order tells the standby, if the call has it, what to run.
func (c *call) order() {
	if c.standby == nil {
		return
	}
	input := ""
	if c.Stdin {
		input = "1"
	}
	late := slices.DeleteFunc(slices.Clone(c.Env), func(v wire.Text) bool { return !isLate(v) })
	c.standby.tell(slices.Concat([]string{input, string(c.Dir), strconv.Itoa(len(late))}, wire.Strings(late), wire.Strings(c.Argv[1:])))
}

// tell sends a standby a message. That fails only if it has died, which shows in what it does not answer.
func (p *process) tell(fields []string) {
	message := strings.Join(fields, "\x00") + "\x00"
	_, _ = fmt.Fprintf(p.reports, "%08d%s", len(message), message)
}
