package service

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
)

const (
	// maxCommands bounds a sandbox's background commands. One that has ended makes way for a new one.
	maxCommands = 32
	// pieceCost is what a piece of output counts for beside its bytes.
	pieceCost = 48
	// minKept is the least output that is kept for readers, whatever the output limit.
	minKept = 256 << 10
	// killPatience bounds the wait for the end of a command whose client has left.
	killPatience = 10 * time.Second
)

// Command is a background command. It is safe for concurrent use.
type Command struct {
	box     *Box
	id      string
	pid     int
	line    string
	started time.Time
	feeding chan struct{} // held while input is on its way
	done    chan struct{} // closed once result and err are set
	result  *sable.Result
	err     error

	mu      sync.Mutex
	process *sable.Process // nil once it has ended, to free its buffers
	pieces  []Piece        // the latest
	size    int
	last    int64
	more    chan struct{} // closed and replaced at each new piece
}

// Piece is some output, with no character split.
type Piece struct {
	Seq    int64 // from 1
	Stream string
	Data   []byte
}

// Start starts a command in the background.
func (b *Box) Start(ctx context.Context, request *api.Start) (*Command, error) {
	return b.add(ctx, request, nil, nil)
}

// Spawn is Start for a command whose output is not kept. It goes to out byte for byte, and a slow out slows the command.
func (b *Box) Spawn(ctx context.Context, request *api.Start, out Output) (*Command, error) {
	return b.add(ctx, request, nil, &out)
}

// Attach is Exec for a command that other requests can feed, signal and resize.
// started is told of it before each gets any output, and a slow each slows the
// command. It is killed if ctx ends, and forgotten once Attach has returned.
func (b *Box) Attach(ctx context.Context, request *api.Start, started func(api.Command) error, each func(Piece) error) (*sable.Result, error) {
	announced := make(chan struct{})
	c, err := b.add(ctx, request, func(piece Piece) error {
		<-announced
		return each(piece)
	}, nil)
	if err != nil {
		close(announced)
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killPatience)
		defer cancel()
		_ = c.Remove(ctx) // one that outlasts this stays in the list
	}()
	err = started(c.brief())
	if close(announced); err != nil {
		return nil, err
	}
	select {
	case <-c.done:
		return c.result, b.explain(c.err)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// add starts a command. Its output goes to attached or to raw, or is kept if both are nil.
func (b *Box) add(ctx context.Context, request *api.Start, attached func(Piece) error, raw *Output) (*Command, error) {
	if err := b.reserveCommand(); err != nil {
		return nil, err
	}
	c, err := b.start(ctx, request, attached, raw)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.starting--; err == nil {
		b.commands = append(b.commands, c)
	}
	return c, b.explain(err)
}

func (b *Box) reserveCommand() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.commands)+b.starting >= maxCommands {
		oldest := slices.IndexFunc(b.commands, func(c *Command) bool { return !c.running() })
		if oldest < 0 {
			return api.Conflict.Errorf("the sandbox is running %d background commands, which is the most; end one first", maxCommands)
		}
		b.commands = slices.Delete(b.commands, oldest, oldest+1)
	}
	b.starting++
	return nil
}

func (b *Box) start(ctx context.Context, request *api.Start, attached func(Piece) error, raw *Output) (*Command, error) {
	c := &Command{
		box: b, line: inert.Line(cmp.Or(request.Command, strings.Join(request.Argv, " ")), 200), started: time.Now().UTC(),
		feeding: make(chan struct{}, 1), done: make(chan struct{}), more: make(chan struct{}),
	}
	out, flush := Pieces(func(stream string, data []byte) error {
		if attached != nil {
			return attached(Piece{Stream: stream, Data: data})
		}
		c.keep(stream, data)
		return nil
	})
	if raw != nil {
		out = *raw
	}
	options, paced, err := b.prepareCommand(ctx, &request.Exec, out)
	if err != nil {
		return nil, err
	}
	defer paced()
	if attached != nil && request.Terminal == nil {
		options.Timeout = cmp.Or(options.Timeout, b.limits.Timeout)
	}
	command := sable.Command{Argv: request.Argv, Terminal: (*sable.TerminalSize)(request.Terminal), Options: options}
	if request.Command != "" {
		command.Argv = []string{"bash", "-c", request.Command}
	}
	process, err := b.sandbox.Start(ctx, command)
	if err != nil {
		return nil, err
	}
	c.id, c.pid, c.process = process.ID(), b.inner().PID(process), process
	go func() {
		c.result, c.err = b.settle(process.Wait(context.Background()))
		flush()
		c.mu.Lock()
		c.process = nil
		c.mu.Unlock()
		close(c.done)
	}()
	return c, nil
}

func (c *Command) keep(stream string, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	c.pieces, c.size = append(c.pieces, Piece{c.last, stream, data}), c.size+len(data)+pieceCost
	for int64(c.size) > max(c.box.limits.Output, minKept) && len(c.pieces) > 1 {
		c.size -= len(c.pieces[0].Data) + pieceCost
		c.pieces[0], c.pieces = Piece{}, c.pieces[1:]
	}
	close(c.more)
	c.more = make(chan struct{})
}

// Command returns one of the sandbox's.
func (b *Box) Command(id string) (*Command, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.commands, func(c *Command) bool { return c.id == id }); i >= 0 {
		return b.commands[i], nil
	}
	return nil, api.CommandNotFound.Errorf("the sandbox has no such command; GET its /commands to list them")
}

// Commands describes them all in brief, oldest first.
func (b *Box) Commands() []api.Command {
	b.mu.Lock()
	defer b.mu.Unlock()
	list := []api.Command{}
	for _, c := range b.commands {
		list = append(list, c.brief())
	}
	return list
}

// PID is the command's id in the sandbox, or 0 if it could not be executed.
func (c *Command) PID() int { return c.pid }

// Done is closed when the command has ended.
func (c *Command) Done() <-chan struct{} { return c.done }

// Wait returns the result.
func (c *Command) Wait() (*sable.Result, error) {
	<-c.done
	return c.result, c.box.explain(c.err)
}

func (c *Command) running() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

func (c *Command) brief() api.Command {
	return api.Command{ID: c.id, Command: c.line, StartedAt: c.started, Running: c.running()}
}

// Describe waits up to wait for the command's end, and returns its state.
func (c *Command) Describe(ctx context.Context, wait time.Duration) (*api.Command, error) {
	select {
	case <-c.done:
	case <-time.After(wait):
	case <-c.box.service.draining.Done():
	case <-ctx.Done():
	}
	d := c.brief()
	if !d.Running {
		if d.Result = c.result; d.Result == nil {
			return nil, c.box.explain(c.err)
		}
	}
	text := map[string]*strings.Builder{api.EventStdout: {}, api.EventStderr: {}}
	pieces, _ := c.after(0)
	for _, piece := range pieces {
		text[piece.Stream].Write(piece.Data)
	}
	d.Stdout, d.Stderr = text[api.EventStdout].String(), text[api.EventStderr].String()
	return &d, nil
}

func (c *Command) after(seq int64) (pieces []Piece, more <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	missed := min(max(c.last-seq, 0), int64(len(c.pieces)))
	return slices.Clone(c.pieces[len(c.pieces)-int(missed):]), c.more
}

// Follow passes on the output after seq, as far as it is kept, and returns the result.
func (c *Command) Follow(ctx context.Context, seq int64, each func(Piece) error) (*sable.Result, error) {
	for {
		ended := !c.running()
		pieces, more := c.after(seq)
		for _, piece := range pieces {
			if err := each(piece); err != nil {
				return nil, err
			}
			seq = piece.Seq
		}
		if ended {
			return c.result, c.box.explain(c.err)
		}
		select {
		case <-more:
		case <-c.done:
		case <-c.box.service.draining.Done():
			return nil, errDraining()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// control acts on the process, unless it has ended.
func (c *Command) control(act func(*sable.Process) error) error {
	c.mu.Lock()
	process := c.process
	c.mu.Unlock()
	if process == nil {
		return fault.Invalidf("the command has ended; start another")
	}
	return c.box.explain(act(process))
}

// Feed sends input, and returns when the command has room for all of it.
func (c *Command) Feed(ctx context.Context, feed *api.Feed) error {
	data, err := either("stdin", feed.Stdin, feed.StdinBase64)
	if err != nil {
		return err
	}
	select {
	case c.feeding <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	// A write cannot be cancelled. Its turn bounds those that outlive their requests to one.
	fed := make(chan error, 1)
	go func() {
		defer func() { <-c.feeding }()
		fed <- c.control(func(p *sable.Process) (err error) {
			if len(data) > 0 {
				_, err = p.Write(data)
			}
			if err == nil && feed.Close {
				err = p.CloseInput()
			}
			return err
		})
	}()
	select {
	case err := <-fed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Signal sends a signal, such as "SIGTERM".
func (c *Command) Signal(ctx context.Context, name string) error {
	return c.control(func(p *sable.Process) error { return p.Signal(ctx, name) })
}

// Resize changes the size of the command's terminal.
func (c *Command) Resize(ctx context.Context, size api.TerminalSize) error {
	return c.control(func(p *sable.Process) error { return p.Resize(ctx, sable.TerminalSize(size)) })
}

// Remove kills the command, waits for its end and forgets it.
func (c *Command) Remove(ctx context.Context) error {
	_ = c.Signal(ctx, "SIGKILL") // fails only if the command or its sandbox is ending anyway
	select {
	case <-c.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	c.box.mu.Lock()
	defer c.box.mu.Unlock()
	c.box.commands = slices.DeleteFunc(c.box.commands, func(other *Command) bool { return other == c })
	return nil
}
