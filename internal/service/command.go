package service

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
)

const (
	// pieceCost is what a piece of output counts for beside its bytes.
	pieceCost = 48
	// minKept is the least output that is kept for readers, whatever the output limit.
	minKept = 256 << 10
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
			return c.Wait()
		}
		select {
		case <-more:
		case <-c.done:
		case <-c.box.service.draining.Done():
			return nil, ErrDraining()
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
