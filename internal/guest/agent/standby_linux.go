package agent

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
)

// standby is a Python that was started before the sandbox had an owner. It
// serves the first call, if that would have started the same one. Otherwise it
// is killed then, so that it uses none of the code's limits.
type standby struct {
	process *process
	program protocol.Text
	dir     protocol.Text
	env     []protocol.Text
	forked  bool
}

// canSetLate reports whether a variable can be set after the standby has started. Python itself reads none of these as it
// starts, and the standby knows whether a module has.
func canSetLate(variable protocol.Text) bool {
	name, _, _ := strings.Cut(string(variable), "=")
	return slices.Contains([]string{"SABLE_RESULTS", "LOGNAME", "E2B_SANDBOX", "E2B_SANDBOX_ID", "E2B_TEMPLATE_ID"}, name)
}

func (g *guest) standBy(call *protocol.Call) (protocol.Standby, error) {
	if call == nil || len(call.Argv) == 0 || g.used.Swap(true) {
		return protocol.Standby{}, protocol.ErrProtocol
	}
	if err := g.runtime.prepare(call); err != nil {
		return protocol.Standby{}, err
	}
	s := &standby{program: call.Argv[0], dir: call.Dir, env: slices.Clone(call.Env)}
	call.Driver, call.Stdin = true, true
	var err error
	zygote := g.takeZygote()
	s.forked = zygote != nil
	if s.process, err = g.startStandby(zygote, call); err != nil {
		return protocol.Standby{}, err
	}
	g.standby.Store(s)
	return protocol.Standby{PID: s.process.pid}, nil
}

func (g *guest) startStandby(zygote *Zygote, call *protocol.Call) (*process, error) {
	if zygote != nil {
		defer zygote.close()
		return g.starter.adopt(zygote, call)
	}
	p, err := g.starter.start(call)
	if err != nil {
		return nil, err
	}
	if _, err := p.awaitReady(); err != nil {
		g.discard(p)
		return nil, err
	}
	return p, nil
}

// awaitReady returns the id that a standby gives for itself. One that has printed anything is
// unsupported, since a new Python would print that among the code's output.
func (p *process) awaitReady() (pid int, err error) {
	log, printed := headtail.New(4<<10), p.pumps[:2]
	for _, pump := range printed {
		pump.attach(func(_ protocol.Kind, data []byte) { _, _ = log.Write(data) })
	}
	var line [32]byte
	n, _ := p.reports.Read(line[:])
	for _, pump := range printed {
		pump.attach(nil)
	}
	text, _, _ := log.Bytes()
	last := termsafe.LastLine(string(text), 300)
	number, isReady := bytes.CutPrefix(line[:n], []byte("ready "))
	switch {
	case !isReady:
		return 0, errdefs.Invalidf("Python ended while it started (%s); preload only modules that the image has, with memory enough for them", last)
	case len(text) > 0:
		return 0, errdefs.Unsupportedf("Python's start printed %q", last)
	}
	return strconv.Atoi(string(bytes.TrimSpace(number)))
}

// takeStandby returns the standby if it suits call, which may be nil. There is none afterwards.
func (g *guest) takeStandby(call *protocol.Call) *process {
	g.used.Store(true)
	g.takeZygote().close()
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

func (s *standby) suits(call *protocol.Call) bool {
	env := slices.DeleteFunc(slices.Clone(call.Env), func(v protocol.Text) bool { return canSetLate(v) && !slices.Contains(s.env, v) })
	isSame := call.Driver && call.User == "" && call.Argv[0] == s.program && (call.Dir == s.dir || call.Dir == protocol.Home) && slices.Equal(env, s.env)
	return isSame && (!s.forked || findsReadOnlyProgram(call))
}

// findsReadOnlyProgram reports whether the call's PATH leads to a read-only mount. A zygote has no
// writable mount, so it is another Python than one that is found there, as in a workspace's venv.
func findsReadOnlyProgram(call *protocol.Call) bool {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	cwd, err := unix.Open(string(call.Dir), flags, 0)
	if err != nil {
		return false
	}
	defer unix.Close(cwd)
	program, err := lookPath(string(call.Argv[0]), protocol.Strings(call.Env), cwd)
	if err != nil {
		return false
	}
	folder, err := unix.Openat(cwd, path.Dir(program), flags, 0)
	if err != nil {
		return false
	}
	defer unix.Close(folder)
	var mount unix.Statfs_t
	return unix.Fstatfs(folder, &mount) == nil && mount.Flags&unix.ST_RDONLY != 0
}

// instructStandby tells the standby, if the call has it, what to run.
func (c *call) instructStandby() {
	if c.standby == nil {
		return
	}
	var input, cell string
	if c.Stdin {
		input = "1"
	}
	if c.Cell != nil {
		cell = string(c.Cell.Request)
	}
	late := slices.DeleteFunc(slices.Clone(c.Env), func(v protocol.Text) bool { return !canSetLate(v) })
	c.standby.tell(slices.Concat([]string{input, string(c.Dir), cell, strconv.Itoa(len(late))}, protocol.Strings(late), protocol.Strings(c.Argv[1:])))
}

// tell sends a standby a message. That fails only if it has died, which shows in what it does not answer.
func (p *process) tell(fields []string) {
	message := strings.Join(fields, "\x00") + "\x00"
	_, _ = fmt.Fprintf(p.reports, "%08d%s", len(message), message)
}
