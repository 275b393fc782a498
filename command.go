package sable

import (
	"context"
	"io"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/protocol"
)

// Command is a program to run.
type Command struct {
	// Argv is the program, which is looked for on the sandbox's PATH, and its
	// arguments. No shell sees them; for a shell line, run [Code] in [Bash].
	Argv []string
	// Terminal, if not nil, gives the program a terminal of that size. All its
	// output is then stdout, and only Options.Timeout limits its time.
	Terminal *TerminalSize
	// Attached makes the end of Start's ctx kill the command, as it always does in Exec.
	Attached bool
	Options
}

// TerminalSize is a terminal's size in characters.
type TerminalSize struct {
	Rows, Cols uint16
}

// Exec runs a command, and returns when its process exits. Jobs that it leaves
// behind run on. If ctx ends first, the command's whole tree is killed, and its
// result comes with ctx's error.
func (s *Sandbox) Exec(ctx context.Context, command Command) (*Result, error) {
	info := &CallInfo{Kind: "command"}
	if command.Terminal == nil {
		info.Timeout = s.spec.Limits.Timeout
	}
	c, err := s.command(ctx, &command, info, false)
	if err != nil {
		return nil, err
	}
	return c.wait(ctx)
}

func (s *Sandbox) command(ctx context.Context, command *Command, info *CallInfo, stdin bool) (*call, error) {
	if len(command.Argv) == 0 || command.Argv[0] == "" {
		return nil, errdefs.Invalidf("the command is empty; name a program to run")
	}
	info.Argv, info.Terminal = command.Argv, command.Terminal != nil
	env := map[string]string{}
	if info.Terminal {
		env["TERM"] = "xterm-256color"
	}
	s.addFigureHook(env, command.Argv...)
	request := &protocol.Call{ID: s.lastCall.Add(1), Argv: protocol.Texts(command.Argv), Terminal: (*protocol.Size)(command.Terminal), Stdin: stdin}
	return s.begin(ctx, request, info, command.Options, env)
}

// Process is a command that runs in the background. It is safe for concurrent use.
type Process struct {
	call           *call
	stdout, stderr *headtail.Buffer // not yet taken by Output

	done   chan struct{}
	result *Result
	err    error
}

// Start starts a command in the background. Unless it is Attached, ctx bounds only
// the start: the command ends with the sandbox, or after Options.Timeout if that is set.
// Without Options.Stdin, its input is what is written to the Process.
func (s *Sandbox) Start(ctx context.Context, command Command) (*Process, error) {
	return s.background(ctx, &command.Options, command.Attached, func() (*call, error) {
		return s.command(ctx, &command, &CallInfo{Kind: "background"}, true)
	})
}

// background runs the call that start begins with options.
func (s *Sandbox) background(ctx context.Context, options *Options, attached bool, start func() (*call, error)) (_ *Process, err error) {
	limit := int(s.spec.Limits.Output)
	p := &Process{stdout: headtail.New(limit), stderr: headtail.New(limit), done: make(chan struct{})}
	options.Stdout, options.Stderr = tee(p.stdout, options.Stdout), tee(p.stderr, options.Stderr)
	if p.call, err = start(); err != nil {
		return nil, err
	}
	if !attached {
		ctx = context.WithoutCancel(ctx)
	}
	go func() {
		defer close(p.done)
		p.result, p.err = p.call.wait(ctx)
	}()
	return p, nil
}

func tee(first, second io.Writer) io.Writer {
	if second == nil {
		return first
	}
	return io.MultiWriter(first, second)
}

// ID is the ID that the command's Result will have.
func (p *Process) ID() string { return p.call.id }

// PID is the command's process ID in the sandbox, or 0 if it could not be executed.
func (p *Process) PID() int {
	var started protocol.Started
	_ = protocol.Decode(p.call.started, &started) // there is none without a process
	return max(started.PID, 0)
}

// Output returns what the command has printed since the last call, without
// waiting. Past the output limit, the head and the tail are kept.
func (p *Process) Output() (stdout, stderr []byte) { return p.stdout.Take(), p.stderr.Take() }

// Write sends input. It blocks while the command is not reading.
func (p *Process) Write(data []byte) (int, error) {
	if err := p.call.input(context.Background(), data); err != nil {
		return 0, err
	}
	return len(data), nil
}

// CloseInput gives the command end-of-file.
func (p *Process) CloseInput() error {
	if p.call.op.Send(protocol.KindEOF, nil) != nil {
		return errCallOver
	}
	return nil
}

// Signal sends the named signal, such as "SIGTERM", to the command's process
// group. "SIGKILL" reaches all that the command started.
func (p *Process) Signal(ctx context.Context, name string) error {
	return p.signal(ctx, &protocol.Request{Op: protocol.OpSignal, Signal: name})
}

// Stop sends SIGTERM, gives the command up to 2 seconds to clean up, and kills all that it started.
func (p *Process) Stop(ctx context.Context) error {
	return p.signal(ctx, &protocol.Request{Op: protocol.OpStop, Reason: protocol.ReasonCancel, Signal: "SIGTERM"})
}

func (p *Process) signal(ctx context.Context, request *protocol.Request) error {
	s := p.call.sandbox
	enter := s.enter
	if request.Signal == "SIGKILL" || request.Op == protocol.OpStop {
		enter = s.enterEvenIfPaused
	}
	if err := enter(); err != nil {
		return err
	}
	defer s.leave()
	if err := s.record(ctx, &Event{Kind: EventSignal, CallID: p.ID(), Signal: request.Signal}); err != nil {
		return err
	}
	request.ID = p.call.request.ID
	return s.guest.Ask(ctx, request, nil)
}

// Resize changes the size of the command's terminal.
func (p *Process) Resize(ctx context.Context, size TerminalSize) error {
	return p.call.sandbox.guest.Ask(ctx, &protocol.Request{Op: protocol.OpResize, ID: p.call.request.ID, Size: (*protocol.Size)(&size)}, nil)
}

// Wait returns the command's result once it has exited. The end of ctx ends only the waiting.
func (p *Process) Wait(ctx context.Context) (*Result, error) {
	select {
	case <-p.done:
		return p.result, p.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
