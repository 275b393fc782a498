package e2bapi

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/service"
)

const (
	processPath = "/process.Process/"
	healthPath  = "/health"

	maxTag = 256
	maxCwd = 4096
	// endTimeout is how long a call waits for a process that is ending. A follower who does not read can hold that up.
	endTimeout = 2 * time.Second
)

func (s *Server) addProcessRoutes() {
	s.envd.add(health, "GET "+healthPath)
	for name, handle := range map[string]handler{
		"Start": streaming(start), "Connect": streaming(follow), "List": unary(listProcesses), "Update": unary(resize),
		"SendInput": unary(sendInput), "StreamInput": streamInput, "CloseStdin": unary(closeInput), "SendSignal": unary(sendSignal),
	} {
		s.envd.add(handle, "POST "+processPath+name)
	}
}

type terminal struct{ Size sable.TerminalSize }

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
	sb, wanted := x.sandbox, in.Process
	timeout, err := x.timeout()
	if err != nil {
		return err
	} else if len(in.Tag) > maxTag || len(wanted.Cwd) > maxCwd {
		return errdefs.Invalidf("the tag is longer than %d bytes, or the working directory than %d; give a shorter one", maxTag, maxCwd)
	}
	request := service.CommandRequest{Tag: in.Tag, ForgetAfter: endKept, Started: x.subscribe}
	request.Argv = append([]string{wanted.Cmd}, wanted.Args...)
	request.Dir, request.Env = x.resolve(wanted.Cwd), config.MergeEnv(sb.envOf(x.user), wanted.Envs)
	request.User = x.user.name
	request.Timeout = min(timeout, cmp.Or(sb.Limits.MaxTimeout, timeout)) // the SDKs always send one, so the template's wins
	if in.PTY != nil {
		request.Terminal = &in.PTY.Size
	} else if isFalse(in.Stdin) {
		request.Stdin = strings.NewReader("")
	}
	c, err := sb.Start(x.ctx(), request)
	if errors.Is(err, service.ErrConflict) {
		return api.QuotaExceeded.Errorf("%s", err)
	} else if err != nil {
		return err
	}
	return x.reportEnd(x.ctx(), c)
}

func follow(x *exchange, in *processRequest) error {
	ctx, err := x.waiting()
	if err != nil {
		return err
	}
	c, err := x.sandbox.process(in.Process)
	if err != nil {
		return err
	}
	x.subscribe(c)
	return x.reportEnd(ctx, c)
}

func listProcesses(x *exchange, _ *struct{}) (object, error) {
	list := []object{}
	for _, c := range x.sandbox.Commands() {
		if spec, running := c.Spec(); running {
			info := object{"pid": c.PID, "config": x.sandbox.configOf(spec)}
			if c.Tag != "" {
				info["tag"] = c.Tag
			}
			list = append(list, info)
		}
	}
	return object{"processes": list}, nil
}

// control acts on a process that is running.
func (x *exchange) control(s selector, act func(*service.Command) error) error {
	c, err := x.sandbox.process(s)
	if err != nil {
		return err
	}
	if !c.Running() {
		return cmp.Or(x.sandbox.Err(), errNoProcess())
	}
	if err = act(c); errors.Is(err, errdefs.ErrInvalid) && !x.sandbox.Paused() && endsSoon(x.ctx(), c) {
		return cmp.Or(x.sandbox.Err(), errNoProcess())
	}
	return err
}

func endsSoon(ctx context.Context, c *service.Command) bool {
	select {
	case <-c.Done():
		return true
	case <-time.After(endTimeout):
	case <-ctx.Done():
	}
	return false
}

func resize(x *exchange, in *processRequest) (object, error) {
	return nil, x.control(in.Process, func(c *service.Command) error {
		if !c.Terminal || in.PTY == nil {
			return api.InvalidRequest.Errorf("only a terminal's size can be updated; name one, and give its size")
		}
		return c.Resize(x.ctx(), in.PTY.Size)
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
		return nil, errdefs.Invalidf("that is no signal of this API; give SIGNAL_SIGKILL or SIGNAL_SIGTERM")
	}
	return nil, x.control(in.Process, func(c *service.Command) error {
		err := c.Signal(x.ctx(), name)
		if err == nil && name == "SIGKILL" {
			endsSoon(x.ctx(), c) // so that the next call finds it gone
		}
		return err
	})
}
