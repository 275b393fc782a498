package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
)

// Input is what reaches a command while it runs.
type Input struct {
	// Stdin is read as in sable.Options: a Read that is blocked at the end is left to return in its own time.
	Stdin io.Reader
	// After each value from Resized, the command's terminal takes the Size.
	Resized <-chan os.Signal
	Size    func() api.TerminalSize
}

// Attach runs a command, which gets its input as it comes and may have a terminal.
func (s *Sandbox) Attach(ctx context.Context, start api.Start, input Input, output *Output) (*sable.Result, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	result, err := s.Client.stream(ctx, s.Path+"/commands", start, cmp.Or(output, &Output{}), func(command api.Command) {
		path := s.Path + "/commands/" + command.ID
		go s.Client.resize(ctx, path, input)
		go func() {
			// A command that has ended, or closed its input, refuses the rest, and its result tells why.
			if err := s.Client.feed(ctx, path, input.Stdin); err != nil && !Is(err, api.InvalidRequest, api.CommandNotFound, api.SandboxLost) {
				stop(&inputError{err})
			}
		}()
	})
	if failed, ok := errors.AsType[*inputError](context.Cause(ctx)); ok && err != nil {
		return nil, fmt.Errorf("cannot pass the input on: %w", failed.error)
	}
	return result, err
}

type inputError struct{ error }

func (c *Client) resize(ctx context.Context, command string, input Input) {
	for {
		select {
		case <-input.Resized:
			_ = c.tell(ctx, http.MethodPost, command+"/resize", input.Size()) // fails once it has ended
		case <-ctx.Done():
			return
		}
	}
}

// feed sends stdin in pieces that grow while a request is on its way, so that
// a keystroke goes at once and a large input takes few requests.
func (c *Client) feed(ctx context.Context, command string, stdin io.Reader) error {
	const readSize, mostReads = 64 << 10, 16
	reads := make(chan []byte, mostReads)
	go func() {
		defer close(reads)
		for buf := make([]byte, readSize); ; {
			n, err := stdin.Read(buf)
			select {
			case reads <- bytes.Clone(buf[:n]):
			case <-ctx.Done():
				return
			}
			if err != nil { // as in a local run, input that fails has ended
				return
			}
		}
	}()
	retrying := *c
	retrying.retries = math.MaxInt // a tenant's rate slows the input, and loses none
	for {
		data, open := <-reads
		for range len(reads) {
			data = append(data, <-reads...)
		}
		if open && len(data) == 0 {
			continue
		}
		err := retrying.tell(ctx, http.MethodPost, command+"/stdin", api.Feed{Input: api.Input{StdinBase64: data}, Close: !open})
		if err != nil || !open {
			return err
		}
	}
}
