package e2bapi

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/server/service"
)

// endKept is how long a client that connects too late can still learn how a command ended.
const endKept = 30 * time.Second

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// configOf describes a command as the SDKs started it, so without what start adds.
func (sb *sandbox) configOf(spec sable.Command) processConfig {
	shown := processConfig{Cmd: spec.Argv[0], Args: spec.Argv[1:], Envs: maps.Clone(spec.Env)}
	added := sb.envOf(account{spec.User, spec.Env["HOME"]})
	maps.DeleteFunc(shown.Envs, func(name, value string) bool { return value != "" && added[name] == value })
	if spec.Dir != sb.owner.resolve(sb.workDir) {
		shown.Cwd = cmp.Or(spec.Dir, protocol.Workspace)
	}
	return shown
}

func event(name string, value any) object { return object{"event": object{name: value}} }

// subscribe begins the answer, and sends it the command's output from now on.
func (x *exchange) subscribe(c *service.Command) {
	// A client that has the first event must miss no output, so the subscription comes before it.
	begun := make(chan struct{})
	defer close(begun)
	x.undo = append(x.undo, c.Subscribe(func(stream string, data []byte) {
		<-begun
		if c.Terminal {
			stream = "pty"
		}
		x.send(message(event("data", object{stream: data})))
	}))
	x.beginMessages(event("start", object{"pid": c.PID}), event("keepalive", object{}))
}

// reportEnd waits for the command, and sends the last event.
func (x *exchange) reportEnd(ctx context.Context, c *service.Command) error {
	select {
	case <-c.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	result, err := c.Wait()
	switch {
	case err != nil:
		return err
	case result.SandboxLost || x.sandbox.Err() != nil:
		return errGone()
	case result.Status == sable.StatusTimeout:
		return errDeadline(result.Hint)
	}
	x.send(message(event("end", endOf(result))))
	return nil
}

// endOf gives -1 for a command that did not exit by itself. The SDKs raise its error, so that has the hint.
func endOf(r *sable.Result) object {
	code, status := r.ExitCode, "exit status "+strconv.Itoa(r.ExitCode)
	exited := r.Status == sable.StatusOK || r.Status == sable.StatusError
	if !exited {
		code, status = -1, string(r.Status)
		if r.Signal != "" {
			status = "signal: " + r.Signal
		}
	}
	end := object{"exitCode": code, "exited": exited, "status": status}
	if code != 0 && r.Hint != "" {
		end["error"] = status + ": " + r.Hint
	} else if code != 0 {
		end["error"] = status
	}
	return end
}

// selector names a process by one of its fields.
type selector struct {
	PID int
	Tag string
}

// process returns the latest command that matches, which may have ended.
func (sb *sandbox) process(s selector) (*service.Command, error) {
	for _, c := range slices.Backward(sb.Commands()) {
		if s.PID != 0 && c.PID == s.PID || s.Tag != "" && c.Tag == s.Tag {
			return c, nil
		}
	}
	return nil, errNoProcess()
}

func errNoProcess() error {
	return api.CommandNotFound.Errorf("the process was not found; it has ended, or was not started as a command")
}
