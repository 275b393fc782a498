package server

import (
	"time"

	"github.com/sable/sable/internal/amount"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/service"
)

const commandPath = sandboxPath + "/commands/{command}"

type waitQuery struct {
	Wait string `query:"wait" doc:"Wait this long for the command to end, such as 30s"`
}

type resumeHeader struct {
	After int64 `header:"Last-Event-ID" minimum:"0"`
}

// onCommand finds the route's command for handle.
func onCommand[In any](handle func(*exchange, *service.Command, *In) error) func(*exchange, *In) error {
	return func(x *exchange, in *In) error {
		command, err := x.box.Command(x.r.PathValue("command"))
		if err != nil {
			return err
		}
		return handle(x, command, in)
	}
}

// attach runs a command that lasts only as long as its event stream.
func (s *Server) attach(x *exchange, request *api.Start) error {
	stream := newEventStream(x.w)
	defer stream.Stop()
	started := func(command api.Command) error { return stream.send(event(api.EventStarted, command)) }
	result, err := x.box.Attach(x.ctx(), request, started, stream.output)
	return s.endStream(x, stream, result, err)
}

func (s *Server) addCommandRoutes() {
	answer(s, created(answering(eventStreamType, s.operation("POST "+sandboxPath+"/commands", "startCommand", "Start a command, in the background or attached to an event stream"))), func(x *exchange, in *body[api.Start]) (*api.Command, error) {
		if x.wantsEvents() {
			return nil, s.attach(x, &in.Body)
		}
		command, err := x.box.Start(x.ctx(), &in.Body)
		if err != nil {
			return nil, err
		}
		return command.Describe(x.ctx(), 0)
	})
	answer(s, s.operation("GET "+sandboxPath+"/commands", "listCommands", "List background commands"), func(x *exchange, _ *nothing) (*api.Commands, error) {
		return &api.Commands{Commands: x.box.Commands()}, nil
	})
	answer(s, s.operation("GET "+commandPath, "getCommand", "Inspect a command, or wait for it"), func(x *exchange, in *waitQuery) (*api.Command, error) {
		command, err := x.box.Command(x.r.PathValue("command"))
		if err != nil {
			return nil, err
		}
		var wait time.Duration
		if zero, err := time.ParseDuration(in.Wait); in.Wait != "" && (err != nil || zero != 0) {
			if wait, err = amount.Time(in.Wait); err != nil {
				return nil, api.InvalidRequest.Errorf("wait is %v", err)
			}
		}
		return command.Describe(x.ctx(), wait)
	})
	act(s, answering(eventStreamType, s.operation("GET "+commandPath+"/events", "followCommand", "Stream a command's output")), onCommand(func(x *exchange, c *service.Command, in *resumeHeader) error {
		stream := newEventStream(x.w)
		defer stream.Stop()
		_ = stream.send(keepAlive) // tells the client that it is following
		result, err := c.Follow(x.ctx(), in.After, stream.output)
		return s.endStream(x, stream, result, err)
	}))
	act(s, s.operation("POST "+commandPath+"/stdin", "feedCommand", "Send a command input"), onCommand(func(x *exchange, c *service.Command, in *body[api.Feed]) error {
		return c.Feed(x.ctx(), &in.Body)
	}))
	act(s, s.operation("POST "+commandPath+"/signal", "signalCommand", "Send a command a signal"), onCommand(func(x *exchange, c *service.Command, in *body[api.Signal]) error {
		return c.Signal(x.ctx(), in.Body.Signal)
	}))
	act(s, s.operation("POST "+commandPath+"/resize", "resizeCommand", "Resize a command's terminal"), onCommand(func(x *exchange, c *service.Command, in *body[api.TerminalSize]) error {
		return c.Resize(x.ctx(), in.Body)
	}))
	act(s, s.operation("DELETE "+commandPath, "removeCommand", "Kill a command and forget it"), onCommand(func(x *exchange, c *service.Command, _ *nothing) error {
		return c.Remove(x.ctx())
	}))
}
