// Package tools gives a model a sandbox through function calling.
//
// A [Set] holds execute_python, execute_javascript, run_command, check_job, read_file,
// write_file, edit_file, list_files, export_file, expose_port and reset_sandbox.
// Send its [Set.Definitions] to the model, and pass each call that the model
// makes to [Set.Call]. No argument of any tool can widen the sandbox's policy.
//
// Sable finds what the descriptions state in a short-lived sandbox, which shows in the audit log as one command. A
// command that has waited a second for the shell runs in a copy of it, and the text says so. edit_file reads UTF-16 and
// UTF-32 by their byte order mark, and in any encoding other than those and UTF-8 it writes only ASCII. A call that is
// cancelled interrupts its cell; if that loses the variables, the next call says so.
package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/review"
)

// Set is the tools of one conversation, which share one sandbox. It is safe for
// concurrent use.
type Set struct {
	// Export and Expose carry out export_file and expose_port. Set them before the first call
	// if the user is on another machine. By default a file is saved in the folder exports of
	// SABLE_HOME, and a port is served on loopback until its sandbox ends or the set is closed.
	Export ExportFunc
	Expose ExposeFunc

	exported localExports
	exposed  localPorts

	open  Opener
	bound bool // the sandbox is the caller's, so it cannot be replaced
	// series carries a workspace that is under review from one sandbox to the next.
	series review.Series

	turn    chan struct{} // held while the fields below are used, which can take as long as an open
	current *openSandbox
	closed  bool
	failed  error // of releasing earlier sandboxes

	mu          sync.Mutex
	pendingNote string // a loss that the model has not been told of
}

// openSandbox is a sandbox, with what the tools keep about it.
type openSandbox struct {
	*sable.Sandbox
	release      func() error
	limits       sable.Limits
	writableRoot bool
	life         context.Context // for the work that outlasts a call; it ends at the release
	jobs         jobs
	saved        savedFiles
}

// Opener makes a fresh sandbox, and passes ctx on to [sable.Open]: it bounds only
// the start, and carries a review over from the sandbox before. release is called
// once, in place of the sandbox's Close.
type Opener func(ctx context.Context) (sandbox *sable.Sandbox, release func() error, err error)

// New returns tools whose sandbox is made on first use, and made again after it
// is lost or reset. The caller must Close them, and until then must not change
// the spec's lists or Env.
func New(backend sable.Backend, spec sable.Spec) *Set {
	return From(func(ctx context.Context) (*sable.Sandbox, func() error, error) {
		sandbox, err := sable.Open(ctx, backend, spec)
		if err != nil {
			return nil, nil, err
		}
		return sandbox, sandbox.Close, nil
	})
}

// From is [New] for a caller who prepares each sandbox, or counts it against a quota.
func From(open Opener) *Set { return &Set{open: open, turn: make(chan struct{}, 1)} }

// Bind returns tools for a sandbox that stays the caller's: it is never closed
// or replaced, so there is no reset_sandbox.
func Bind(sandbox *sable.Sandbox) *Set {
	s := From(func(context.Context) (*sable.Sandbox, func() error, error) {
		return sandbox, func() error { return nil }, nil
	})
	s.bound = true
	return s
}

// Output is what the model is told of a call.
type Output struct {
	// Text is never empty, and is cut to fit a model's context.
	Text string
	// Images are the plots and pictures that Text names, in order.
	Images []Image
	// IsError says that the program failed or the call was refused.
	IsError bool
	// Result is the uncut result of a tool that ran code, and else nil.
	Result *sable.Result
	// Note is what Text says beyond Result, such as a loss in an earlier call. It is for a host that shows the model only Result.
	Note string

	scalingTime time.Duration // spent on Images
	// URL is that of what export_file or expose_port has handed over. A file on this machine has a file: URL.
	URL string
}

// Image is a PNG or a JPEG.
type Image struct {
	MIMEType string
	Data     []byte
}

// Call runs the named tool with arguments, a JSON object. All that the model can
// act on is an Output: a failed program, malformed arguments, an unknown tool, a
// lost sandbox. The error is that of ctx, whose end interrupts the code, or says
// why there is no sandbox.
func (s *Set) Call(ctx context.Context, name string, arguments json.RawMessage) (*Output, error) {
	t, err := s.find(name)
	var args input
	if err == nil {
		args, err = t.parse(arguments)
	}
	if err != nil {
		return refusal(ctx, err), nil
	}
	if t.handOver != nil { // t is a copy
		t.run = func(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
			return t.handOver(s, ctx, sandbox.Sandbox, args)
		}
	} else if t.run == nil {
		return s.reset(ctx)
	}
	h, err := s.acquire(ctx)
	if err != nil {
		return nil, err
	}
	user := args.text(fileUser.name)
	if user != "" && !h.writableRoot {
		return refusal(ctx, errors.New(`there is no argument "user", so nothing was done; leave it out`)), nil
	}
	var out *Output
	if err = h.expand(ctx, args); err == nil {
		out, err = t.run(sable.WithUser(spellArguments(ctx), user), h, args)
	}
	if out == nil {
		out = refusal(ctx, h.withRoot(t, user, err))
	}

	loss := ""
	if errors.Is(err, sable.ErrLost) || out.Result != nil && out.Result.SandboxLost {
		loss = s.replace(h)
		if lost, ok := errors.AsType[errdefs.Lost](err); ok && out.Result == nil { // its remedy is not for a model
			out.Text = "Error: the call did not finish, because " + termsafe.Line(lost.Cause.Error(), 1000) + "."
		}
		out.tell(loss)
	} else if out.Result != nil && out.Result.StateLost {
		loss = "The interpreter of " + t.name + " was restarted, so its variables and imports are gone."
		if t.name == "run_command" {
			loss = "The shell was replaced, so that call's cd and variables are gone."
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil { // nobody will read this output, even if the call ended before the cancel reached it
		if loss != "" {
			s.pendingNote = "An earlier call was cancelled. " + loss
		}
		return nil, ctx.Err()
	}
	if s.pendingNote != "" {
		out.tell(s.pendingNote)
		s.pendingNote = ""
	}
	return out, nil
}

// spellArguments has messages name the option that a model can set as its tools do.
func spellArguments(ctx context.Context) context.Context {
	others := errdefs.SpellingOf(ctx)
	return errdefs.WithSpelling(ctx, func(field string) string {
		if field == "Limits.Timeout" {
			return "`" + timeoutParameter.name + "`"
		} else if others == nil {
			return field
		}
		return others(field)
	})
}

func refusal(ctx context.Context, err error) *Output {
	return &Output{Text: "Error: " + termsafe.Line(errdefs.SpellingOf(ctx).Message(err), 2000), IsError: true}
}

// tell adds a note. The result stays as it was recorded.
func (o *Output) tell(note string) {
	o.Text += "\n[note] " + note
	o.Note = strings.TrimSpace(o.Note + " " + note)
}

func (s *Set) tools() []tool {
	if s.bound {
		return catalogue[:len(catalogue)-1]
	}
	return catalogue
}

func (s *Set) find(name string) (*tool, error) {
	var names []string
	for _, t := range s.tools() {
		if t.name == name {
			return &t, nil
		}
		names = append(names, t.name)
	}
	return nil, fmt.Errorf("there is no tool named %q; use one of %s", termsafe.Line(name, 100), strings.Join(names, ", "))
}

var errClosed = errdefs.Classf(errdefs.ErrLost, "these tools are closed; make a new set")

// lock takes the turn of a set that is not closed.
func (s *Set) lock(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.closed {
		s.unlock()
		return errClosed
	}
	return nil
}

func (s *Set) unlock() { <-s.turn }

func (s *Set) acquire(ctx context.Context) (*openSandbox, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.unlock()
	if s.current == nil {
		sandbox, release, err := s.open(s.series.Join(ctx))
		if err != nil {
			return nil, err
		}
		life, end := context.WithCancel(context.WithoutCancel(ctx))
		policy := sandbox.Policy()
		s.current = &openSandbox{Sandbox: sandbox, limits: policy.Limits, writableRoot: policy.WritableRoot, life: life, release: func() error {
			end()
			return release()
		}}
	}
	return s.current, nil
}

// drop releases the current sandbox. The turn must be held.
func (s *Set) drop() {
	if s.current != nil {
		s.failed = errors.Join(s.failed, s.current.release())
		s.current = nil
	}
}

const nextIsFresh = "The next call gets a fresh sandbox, with no variables, processes, installed packages or files, other than those in mounted folders."

// replace gives up a lost sandbox, unless another call already has, and returns what to tell the model.
func (s *Set) replace(lost *openSandbox) string {
	if s.bound {
		return "The sandbox is gone, and these tools cannot make another; tell the user."
	}
	s.turn <- struct{}{}
	defer s.unlock()
	if s.current == lost {
		s.drop()
	}
	return "The sandbox is gone. " + nextIsFresh
}

func (s *Set) reset(ctx context.Context) (*Output, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.unlock()
	s.drop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pendingNote = ""
	return &Output{Text: "The sandbox was reset. " + nextIsFresh}, nil
}

// Close destroys the sandbox, which ends the calls that are running. It reports
// any sandbox of this set that could not be cleaned up, and may be called again.
func (s *Set) Close() error {
	s.turn <- struct{}{}
	defer s.unlock()
	s.closed = true
	s.exposed.close()
	s.drop()
	s.failed = errors.Join(s.failed, s.series.Close())
	return s.failed
}
