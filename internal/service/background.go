package service

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/inert"
)

const (
	// maxCommands bounds a sandbox's background commands. One that has ended makes way for a new one.
	maxCommands = 32
	// killPatience bounds the wait for the end of a command whose client has left.
	killPatience = 10 * time.Second
)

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
		return c.Wait()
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
