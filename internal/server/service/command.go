package service

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
)

// Command is a background command. It is safe for concurrent use.
type Command struct {
	// These never change.
	ID       string
	PID      int // in the sandbox; 0 if the command could not be executed
	Line     string
	Tag      string
	Terminal bool
	Started  time.Time

	sandbox     *Sandbox
	ready       chan struct{} // closed once output may be passed on
	subscribers sync.Map      // a set of *subscriber
	feeding     chan struct{} // held while input is on its way
	inputClosed atomic.Bool
	done        chan struct{} // closed once result and err are set
	result      *sable.Result
	err         error

	mu      sync.Mutex
	spec    sable.Command  // dropped at its end, to free the memory
	process *sable.Process // likewise
	chunks  []Chunk        // the latest
	size    int
	last    int64
	dropped map[string]int64 // bytes of each stream that made way for later ones
	more    chan struct{}    // closed and replaced at each new chunk
}

// await records how the command ends.
func (c *Command) await(process *sable.Process, flush func(), forgetAfter time.Duration) {
	<-c.ready
	c.result, c.err = process.Wait(context.Background())
	flush()
	c.mu.Lock()
	c.spec, c.process = sable.Command{}, nil
	c.mu.Unlock()
	close(c.done)
	if forgetAfter != 0 {
		sb, id := c.sandbox, c.ID // the timer must not hold on to the output
		time.AfterFunc(forgetAfter, func() { sb.forgetCommand(id) })
	}
}

// Spec returns what was started, unless it has ended.
func (c *Command) Spec() (_ sable.Command, running bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.spec, c.process != nil
}

// Done is closed when the command has ended.
func (c *Command) Done() <-chan struct{} { return c.done }

// Wait returns the result.
func (c *Command) Wait() (*sable.Result, error) {
	<-c.done
	return c.result, c.err
}

// Running reports whether the command has yet to end.
func (c *Command) Running() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// InputClosed reports whether the command was given all its input at its start, or end-of-file since.
func (c *Command) InputClosed() bool { return c.inputClosed.Load() }

// control acts on the process, unless it has ended.
func (c *Command) control(act func(*sable.Process) error) error {
	c.mu.Lock()
	process := c.process
	c.mu.Unlock()
	if process == nil {
		return errdefs.Invalidf("the command has ended; start another")
	}
	return act(process)
}

// Feed sends input, and then end-of-file if thenClose. It returns when the command has room for all of it.
func (c *Command) Feed(ctx context.Context, data []byte, thenClose bool) error {
	select {
	case c.feeding <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	// A write cannot be cancelled. Holding feeding lets at most one outlive its request.
	fed := make(chan error, 1)
	go func() {
		defer func() { <-c.feeding }()
		fed <- c.control(func(p *sable.Process) (err error) {
			if len(data) > 0 {
				_, err = p.Write(data)
			}
			if err == nil && thenClose {
				c.inputClosed.Store(true)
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
func (c *Command) Resize(ctx context.Context, size sable.TerminalSize) error {
	return c.control(func(p *sable.Process) error { return p.Resize(ctx, size) })
}

// Remove kills the command, waits for its end and forgets it.
func (c *Command) Remove(ctx context.Context) error {
	_ = c.Signal(ctx, "SIGKILL") // fails only if the command or its sandbox is ending anyway
	select {
	case <-c.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	c.sandbox.forgetCommand(c.ID)
	return nil
}
