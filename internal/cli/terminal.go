package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/term"

	"github.com/sable/sable"
)

// interact runs a command on a terminal inside the sandbox. Only bytes pass
// between that one and the user's, which the code never holds.
func interact(ctx context.Context, sandbox *sable.Sandbox, command sable.Command) (*sable.Result, error) {
	restore, err := takeTerminal()
	if err != nil {
		return nil, err
	}
	defer restore()
	resized := notifyResize()
	command.Terminal, command.Attached = new(terminalSize()), true
	process, err := sandbox.Start(ctx, command)
	if err != nil {
		return nil, err
	}
	waiting, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go func() {
		for {
			select {
			case <-resized:
				_ = process.Resize(waiting, terminalSize()) // it fails only if the command has ended
			case <-waiting.Done():
				return
			}
		}
	}()
	return process.Wait(waiting)
}

// takeTerminal puts stdin in raw mode, if it is a terminal.
func takeTerminal() (restore func(), err error) {
	in := int(os.Stdin.Fd())
	if !term.IsTerminal(in) {
		return func() {}, nil
	}
	before, err := term.MakeRaw(in)
	if err != nil {
		return nil, fmt.Errorf("cannot take over the terminal: %w; run without -t", err)
	}
	return func() { _ = term.Restore(in, before) }, nil
}

func terminalSize() sable.TerminalSize {
	for _, f := range []*os.File{os.Stdout, os.Stdin} {
		if cols, rows, err := term.GetSize(int(f.Fd())); err == nil && rows > 0 {
			return sable.TerminalSize{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return sable.TerminalSize{Rows: 24, Cols: 80}
}

// userInput is stdin. The terminal of a background job, and what nohup leaves, read as empty.
type userInput struct{}

func (userInput) Read(p []byte) (int, error) {
	n, err := os.Stdin.Read(p)
	if errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADF) {
		err = io.EOF
	}
	return n, err
}
