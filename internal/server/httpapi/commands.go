package httpapi

import (
	"fmt"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config/quantity"
	"github.com/sable/sable/internal/server/service"
)

const commandPath = sandboxPath + "/commands/{command}"

type waitQuery struct {
	Wait string `query:"wait" doc:"Wait this long for the command to end, such as 30s"`
}

type resumeHeader struct {
	After int64 `header:"Last-Event-ID" minimum:"0"`
}

// startCommand attaches the command to an event stream if the client asks for one, and it then lasts only as long as that.
func (s *Server) startCommand(x *exchange, in *body[api.Start]) (*api.Command, error) {
	command, files, err := parseExec(&in.Body.Exec)
	if err != nil {
		return nil, err
	}
	command.Terminal = (*sable.TerminalSize)(in.Body.Terminal)
	request := service.CommandRequest{Command: command, Files: files, Line: in.Body.Command}
	if request.Line != "" {
		request.Argv = []string{"bash", "-c", request.Line}
	}
	if !x.wantsEvents() {
		c, err := x.sandbox.Start(x.ctx(), request)
		if err != nil {
			return nil, err
		}
		return describeCommand(c)
	}
	stream := newEventStream(x.w)
	defer stream.Stop()
	request.Started = func(c *service.Command) { _ = stream.send(event(api.EventStarted, listedCommand(c))) } // a failure ends x.ctx
	result, err := x.sandbox.Attach(x.ctx(), request, stream.write)
	return nil, s.endStream(x, stream, result, err)
}

func listedCommand(c *service.Command) api.Command {
	return api.Command{ID: c.ID, Command: c.Line, StartedAt: c.Started.UTC(), Running: c.Running()}
}

// describeCommand adds the latest output, and the result if there is one.
func describeCommand(c *service.Command) (_ *api.Command, err error) {
	d := listedCommand(c)
	if !d.Running {
		d.Result, err = c.Wait()
		if d.Result == nil {
			return nil, err
		}
	}
	latest := func(stream string) string {
		kept, dropped := c.Output(stream)
		if dropped == 0 {
			return string(kept)
		}
		d.Truncated = append(d.Truncated, stream)
		return fmt.Sprintf("[... %d bytes cut ...]\n%s", dropped, kept)
	}
	d.Stdout = latest(service.Stdout)
	d.Stderr = latest(service.Stderr)
	return &d, nil
}

func (s *Server) addCommandRoutes() {
	answer(s, created(answering(eventStreamType, s.operation("POST "+sandboxPath+"/commands", "startCommand", "Start a command, in the background or attached to an event stream. A background command has no time limit unless limits.timeout gives one. Without stdin, its input stays open."))), s.startCommand)
	answer(s, s.operation("GET "+sandboxPath+"/commands", "listCommands", "List background commands"), func(x *exchange, _ *nothing) (*api.Commands, error) {
		list := []api.Command{}
		for _, c := range x.sandbox.Commands() {
			list = append(list, listedCommand(c))
		}
		return &api.Commands{Commands: list}, nil
	})
	answer(s, s.operation("GET "+commandPath, "getCommand", "Inspect a command, or wait for it"), func(x *exchange, in *waitQuery) (*api.Command, error) {
		var wait time.Duration
		if zero, err := time.ParseDuration(in.Wait); in.Wait != "" && (err != nil || zero != 0) {
			if wait, err = quantity.Time(in.Wait); err != nil {
				return nil, api.InvalidRequest.Errorf("wait is %v", err)
			}
		}
		select {
		case <-x.command.Done():
		case <-time.After(wait):
		case <-s.Service.Draining().Done():
		case <-x.ctx().Done():
		}
		return describeCommand(x.command)
	})
	act(s, answering(eventStreamType, s.operation("GET "+commandPath+"/events", "followCommand", "Stream a command's output. The output that is kept comes first, and then the rest as it is written.")), func(x *exchange, in *resumeHeader) error {
		stream := newEventStream(x.w)
		defer stream.Stop()
		_ = stream.send(keepAlive) // tells the client that it is following
		result, err := x.command.Follow(x.ctx(), in.After, stream.output)
		return s.endStream(x, stream, result, err)
	})
	act(s, s.operation("POST "+commandPath+"/stdin", "feedCommand", "Send a command input"), func(x *exchange, in *body[api.Feed]) error {
		data, err := in.Body.Bytes()
		if err != nil {
			return err
		}
		return x.command.Feed(x.ctx(), data, in.Body.Close)
	})
	act(s, s.operation("POST "+commandPath+"/signal", "signalCommand", "Send a command a signal. SIGKILL reaches the whole process tree."), func(x *exchange, in *body[api.Signal]) error {
		return x.command.Signal(x.ctx(), in.Body.Signal)
	})
	act(s, s.operation("POST "+commandPath+"/resize", "resizeCommand", "Resize a command's terminal"), func(x *exchange, in *body[api.TerminalSize]) error {
		return x.command.Resize(x.ctx(), sable.TerminalSize(in.Body))
	})
	act(s, s.operation("DELETE "+commandPath, "removeCommand", "Kill a command and forget it"), func(x *exchange, _ *nothing) error {
		return x.command.Remove(x.ctx())
	})
}
