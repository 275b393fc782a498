package e2bserver

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sable/sable/internal/amount"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/service"
)

const (
	processPath = "/process.Process/"
	healthPath  = "/health"

	maxTag = 256
	maxCwd = 4096
	// endPatience is how long a call waits for a process that is ending. A follower who does not read can hold that up.
	endPatience = 2 * time.Second
)

func (s *Skin) addProcessRoutes() {
	s.envd.add(health, "GET "+healthPath)
	for name, handle := range map[string]handler{
		"Start": streaming(start), "Connect": streaming(follow), "List": unary(listProcesses), "Update": unary(resize),
		"SendInput": unary(sendInput), "StreamInput": streamInput, "CloseStdin": unary(closeInput), "SendSignal": unary(sendSignal),
	} {
		s.envd.add(handle, "POST "+processPath+name)
	}
}

type terminal struct{ Size api.TerminalSize }

type startRequest struct {
	Process processConfig
	PTY     *terminal
	Tag     string
	Stdin   *bool
}

// processRequest is that of every other call. Each uses its own fields.
type processRequest struct {
	Process selector
	PTY     *terminal
	Input   input
	Signal  any // by name or by number
}

func start(x *exchange, in *startRequest) error {
	b, config := x.sandbox, in.Process
	timeout, err := x.timeout()
	if err != nil {
		return err
	} else if len(in.Tag) > maxTag || len(config.Cwd) > maxCwd {
		return fault.Invalidf("the tag is longer than %d bytes, or the working directory than %d; give a shorter one", maxTag, maxCwd)
	}
	request := &api.Start{Exec: api.Exec{
		Argv: append([]string{config.Cmd}, config.Args...), Workdir: resolve(config.Cwd), Env: service.MergeEnv(b.env, config.Envs),
	}}
	if timeout != 0 { // the SDKs send one unasked, so it yields to the template's
		request.Limits.Timeout = api.Quantity(amount.FormatTime(min(timeout, cmp.Or(b.Limits().MaxTimeout, timeout))))
	}
	p := &process{config: config, tag: in.Tag, terminal: in.PTY != nil, done: make(chan struct{})}
	out := service.Output{Stdout: output{p, "stdout"}, Stderr: output{p, "stderr"}}
	if p.terminal {
		request.Terminal, out = &in.PTY.Size, service.Output{Stdout: output{p, "pty"}, Stderr: output{p, "pty"}}
	}
	p.hasInput.Store(p.terminal || !isFalse(in.Stdin))
	if err := p.spawn(x, request, out); hasCode(err, api.Conflict) {
		return api.QuotaExceeded.Errorf("%s", err)
	} else if err != nil {
		return err
	}
	return p.report(x.ctx(), x)
}

// spawn starts the command with x as its first follower. It outlives x.
func (p *process) spawn(x *exchange, request *api.Start, out service.Output) (err error) {
	b := x.sandbox
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.command, err = b.Spawn(x.ctx(), request, out); err != nil {
		return err
	}
	if p.pid = p.command.PID(); !p.hasInput.Load() {
		_ = p.command.Feed(b.Context(), &api.Feed{Close: true}) // fails only if it has ended
	}
	b.processes.add(p)
	p.attach(x)
	go p.await(b, p.command)
	return nil
}

// report sends a follower the last event.
func (p *process) report(ctx context.Context, x *exchange) error {
	select {
	case <-p.done:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if p.err == nil {
		x.stream.send(message(event("end", p.end)))
	}
	return p.err
}

func follow(x *exchange, in *processRequest) error {
	ctx, badTimeout := x.waiting()
	p, err := x.sandbox.processes.find(in.Process)
	if err := cmp.Or(badTimeout, err); err != nil {
		return err
	}
	p.mu.Lock()
	p.attach(x)
	p.mu.Unlock()
	return p.report(ctx, x)
}

func listProcesses(x *exchange, _ *struct{}) (object, error) {
	list := []object{}
	for _, p := range x.sandbox.processes.all() {
		if p.mu.Lock(); p.command != nil {
			info := object{"pid": p.pid, "config": p.config}
			if list = append(list, info); p.tag != "" {
				info["tag"] = p.tag
			}
		}
		p.mu.Unlock()
	}
	return object{"processes": list}, nil
}

// control acts on a process that is running.
func (x *exchange) control(s selector, act func(*process, *service.Command) error) error {
	p, err := x.sandbox.processes.find(s)
	if err != nil {
		return err
	}
	command := p.running()
	if command == nil {
		return cmp.Or(x.sandbox.Err(), errNoProcess())
	}
	if err = act(p, command); errors.Is(err, fault.ErrInvalid) && !x.sandbox.Paused() && p.endsSoon(x.ctx()) {
		return cmp.Or(x.sandbox.Err(), errNoProcess())
	}
	return err
}

func (p *process) endsSoon(ctx context.Context) bool {
	select {
	case <-p.done:
		return true
	case <-time.After(endPatience):
	case <-ctx.Done():
	}
	return false
}

func resize(x *exchange, in *processRequest) (object, error) {
	return nil, x.control(in.Process, func(p *process, command *service.Command) error {
		if !p.terminal || in.PTY == nil {
			return api.InvalidRequest.Errorf("only a terminal's size can be updated; name one, and give its size")
		}
		return command.Resize(x.ctx(), in.PTY.Size)
	})
}

func sendSignal(x *exchange, in *processRequest) (object, error) {
	var name string
	switch in.Signal {
	case "SIGNAL_SIGKILL", 9.0:
		name = "SIGKILL"
	case "SIGNAL_SIGTERM", 15.0:
		name = "SIGTERM"
	default:
		return nil, fault.Invalidf("that is no signal of this API; give SIGNAL_SIGKILL or SIGNAL_SIGTERM")
	}
	return nil, x.control(in.Process, func(p *process, command *service.Command) error {
		err := command.Signal(x.ctx(), name)
		if err == nil && name == "SIGKILL" {
			p.endsSoon(x.ctx()) // so that the next call finds it gone
		}
		return err
	})
}
