package e2bserver

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/service"
)

// A client that connects just too late still learns how a command ended.
const (
	endKept = 30 * time.Second
	maxEnds = 64
)

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// process is a command or a terminal. Its output goes to those who follow it at the time, and is not kept.
type process struct {
	pid      int
	tag      string
	terminal bool
	hasInput atomic.Bool

	done chan struct{} // closed once these three are set
	end  object
	err  error
	over time.Time

	mu        sync.Mutex
	config    processConfig
	command   *service.Command // nil once it has ended
	followers []*stream        // replaced, never changed
}

// output is one of a process's streams, by its name on the wire.
type output struct {
	p    *process
	name string
}

func event(name string, value any) object { return object{"event": object{name: value}} }

func (o output) Write(data []byte) (int, error) {
	o.p.mu.Lock()
	followers := o.p.followers
	o.p.mu.Unlock()
	if len(followers) > 0 {
		framed := message(event("data", object{o.name: data}))
		for _, s := range followers {
			s.send(framed)
		}
	}
	return len(data), nil
}

// attach makes x a follower. p.mu must be held, so that no output is lost between the first event and the next.
func (p *process) attach(x *exchange) {
	s := x.beginMessages(event("start", object{"pid": p.pid}), event("keepalive", object{}))
	p.followers = append(slices.Clone(p.followers), s)
	x.undo = append(x.undo, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.followers = slices.DeleteFunc(slices.Clone(p.followers), func(other *stream) bool { return other == s })
	})
}

// await notes how the command ends, and lets go of all else.
func (p *process) await(b *sandbox, command *service.Command) {
	result, err := command.Wait()
	switch {
	case err != nil:
		p.err = err
	case result.SandboxLost || b.Err() != nil:
		p.err = errGone()
	case result.Status == sable.StatusTimeout:
		p.err = errDeadline(result.Hint)
	default:
		p.end = endOf(result)
	}
	_ = command.Remove(b.Context()) // it has ended, so this only forgets it
	p.mu.Lock()
	p.command, p.config, p.over = nil, processConfig{}, time.Now()
	p.mu.Unlock()
	close(p.done)
}

// endOf gives -1 for a command that did not exit by itself. The SDKs raise its error, so that has the hint.
func endOf(r *sable.Result) object {
	code, status := r.ExitCode, "exit status "+strconv.Itoa(r.ExitCode)
	exited := r.Status == sable.StatusOK || r.Status == sable.StatusError
	if !exited {
		if code, status = -1, string(r.Status); r.Signal != "" {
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

// running returns nil if the process has ended.
func (p *process) running() *service.Command {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.command
}

func (p *process) hasEnded() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// processes are a sandbox's, oldest first.
type processes struct {
	mu   sync.Mutex
	list []*process
}

func (ps *processes) add(p *process) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.list = append(ps.list, p)
	for i, ends := len(ps.list)-1, 0; i >= 0; i-- {
		if ps.list[i].hasEnded() {
			if ends++; ends > maxEnds {
				ps.list = slices.Delete(ps.list, i, i+1)
			}
		}
	}
}

func (ps *processes) all() []*process {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.Clone(ps.list)
}

// selector names a process by one of its fields.
type selector struct {
	PID int
	Tag string
}

// find returns the latest that matches, which may have ended lately.
func (ps *processes) find(s selector) (*process, error) {
	for _, p := range slices.Backward(ps.all()) {
		if (s.PID != 0 && p.pid == s.PID || s.Tag != "" && p.tag == s.Tag) && (!p.hasEnded() || time.Since(p.over) < endKept) {
			return p, nil
		}
	}
	return nil, errNoProcess()
}

func errNoProcess() error {
	return api.CommandNotFound.Errorf("the process was not found; it has ended, or was not started through this API")
}
