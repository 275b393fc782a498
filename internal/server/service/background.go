package service

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/config"
)

const (
	// maxCommands bounds a sandbox's background commands. One that has ended makes way for a new one.
	maxCommands = 32
	// killTimeout bounds the wait for the end of a command whose client has left.
	killTimeout = 10 * time.Second
)

// CommandRequest asks for a background command.
type CommandRequest struct {
	sable.Command // the service sets its Stdout and Stderr
	Files         []config.File
	// Line is what a list shows, by default Argv.
	Line string
	// Tag is the caller's own name for the command.
	Tag string
	// ForgetAfter, if not zero, is how long the command is kept once it has ended.
	ForgetAfter time.Duration
	// Started, if not nil, is called before any output is passed on, so that it can Subscribe to all of it.
	Started func(*Command)
}

// Start starts a command in the background, and keeps its latest output.
func (sb *Sandbox) Start(ctx context.Context, request CommandRequest) (*Command, error) {
	request.SkipEarlier = true // nobody is sure to read a background command's result
	return sb.add(ctx, request, nil)
}

// Attach is Exec for a command that other requests can feed, signal and resize. Its output goes to
// each and is not kept, and a slow each slows it. It is killed if ctx ends, and forgotten once Attach has returned.
func (sb *Sandbox) Attach(ctx context.Context, request CommandRequest, each func(stream string, data []byte) error) (*sable.Result, error) {
	if request.Terminal == nil {
		request.Timeout = cmp.Or(request.Timeout, sb.Limits.Timeout)
	}
	c, err := sb.add(ctx, request, each)
	if err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killTimeout)
		defer cancel()
		_ = c.Remove(ctx) // one that outlasts this stays in the list
	}()
	select {
	case <-c.done:
		return c.Wait()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// add starts a command and lists it. Its output goes to each, or is kept if that is nil.
func (sb *Sandbox) add(ctx context.Context, request CommandRequest, each func(string, []byte) error) (*Command, error) {
	if err := sb.reserveCommand(); err != nil {
		return nil, err
	}
	c, err := sb.start(ctx, request, each)
	sb.mu.Lock()
	sb.starting--
	if err == nil {
		sb.commands = append(sb.commands, c)
	}
	sb.mu.Unlock()
	if err != nil {
		return nil, err
	}
	defer close(c.ready)
	if request.Started != nil {
		request.Started(c)
	}
	return c, nil
}

func (sb *Sandbox) reserveCommand() error {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if len(sb.commands)+sb.starting >= maxCommands {
		oldest := slices.IndexFunc(sb.commands, func(c *Command) bool { return !c.Running() })
		if oldest < 0 {
			return errdefs.Classf(ErrConflict, "the sandbox is running %d background commands, which is the most; end one first", maxCommands)
		}
		sb.commands = slices.Delete(sb.commands, oldest, oldest+1)
	}
	sb.starting++
	return nil
}

func (sb *Sandbox) start(ctx context.Context, request CommandRequest, each func(string, []byte) error) (*Command, error) {
	c := &Command{
		Line: termsafe.Line(cmp.Or(request.Line, strings.Join(request.Argv, " ")), 200), Tag: request.Tag,
		Terminal: request.Terminal != nil, Started: time.Now(), sandbox: sb, spec: request.Command,
		ready: make(chan struct{}), feeding: make(chan struct{}, 1), done: make(chan struct{}), more: make(chan struct{}),
	}
	c.inputClosed.Store(request.Stdin != nil)
	if each == nil {
		each = c.keep
	}
	flush := SplitOutput(&request.Options, each)
	request.Stdout = io.MultiWriter(publisher{c, Stdout}, request.Stdout)
	request.Stderr = io.MultiWriter(publisher{c, Stderr}, request.Stderr)
	endTurn, err := sb.prepare(ctx, request.Options, request.Files)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	process, err := sb.sandbox.Start(ctx, request.Command)
	if err != nil {
		return nil, err
	}
	c.ID, c.PID, c.process = process.ID(), process.PID(), process
	go c.await(process, flush, request.ForgetAfter)
	return c, nil
}

// Command returns one of the sandbox's.
func (sb *Sandbox) Command(id string) (*Command, error) {
	for _, c := range sb.Commands() {
		if c.ID == id {
			return c, nil
		}
	}
	return nil, errdefs.Classf(ErrNoCommand, "the sandbox has no such command, or it ended and made way for a newer one, since %d are kept; list its commands to see their IDs", maxCommands)
}

// Commands returns the background commands, whichever front end started them, oldest first.
func (sb *Sandbox) Commands() []*Command {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return slices.Clone(sb.commands)
}

func (sb *Sandbox) forgetCommand(id string) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.commands = slices.DeleteFunc(sb.commands, func(c *Command) bool { return c.ID == id })
}
