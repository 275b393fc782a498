package e2bapi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/service"
)

// inputTimeout is how long a stream of input may be silent. Not every SDK keeps one alive.
const inputTimeout = 15 * time.Minute

type input struct{ Stdin, PTY []byte }

func (x *exchange) feed(s selector, in input, thenClose bool) error {
	return x.control(s, func(c *service.Command) error {
		switch {
		case c.Terminal && (len(in.Stdin) > 0 || thenClose):
			return api.InvalidRequest.Errorf("the process has a terminal; send it input as a pty, with Ctrl-D for end-of-file")
		case !c.Terminal && len(in.PTY) > 0:
			return api.InvalidRequest.Errorf("the process has no terminal; send its input as stdin")
		case !c.Terminal && c.InputClosed() && !thenClose:
			return api.InvalidRequest.Errorf("the process's stdin is closed; start the command with stdin set to true")
		case thenClose && c.InputClosed():
			return nil
		}
		return c.Feed(x.ctx(), append(in.Stdin, in.PTY...), thenClose)
	})
}

func sendInput(x *exchange, in *processRequest) (object, error) {
	return nil, x.feed(in.Process, in.Input, false)
}

func closeInput(x *exchange, in *processRequest) (object, error) {
	return nil, x.feed(in.Process, input{}, true)
}

func streamInput(x *exchange) error {
	if err := x.checkCodec(streamType); err != nil {
		return err
	}
	ctx, cancel := service.Until(x.untilDrain(), x.sandbox.Context())
	defer cancel()
	defer x.interruptReads(ctx)()
	var to selector
	for ctx.Err() == nil {
		var in struct{ Start, Data *processRequest }
		x.AwaitBody(inputTimeout)
		release, err := x.receive(&in)
		if errors.Is(err, io.EOF) {
			x.beginMessages(object{}, object{})
			return x.endMessages()
		} else if err != nil {
			return cmp.Or(x.sandbox.Err(), err)
		}
		switch {
		case in.Start != nil:
			to = in.Start.Process
			err = x.control(to, func(*service.Command) error { return nil })
		case in.Data != nil:
			err = x.feed(to, in.Data.Input, false)
		}
		release()
		if err != nil {
			return err
		}
	}
	return cmp.Or(x.sandbox.Err(), ctx.Err())
}

// interruptReads has ctx end a read of the body that is waiting, until stop.
func (x *exchange) interruptReads(ctx context.Context) (stop func()) {
	done := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(done)
		_ = http.NewResponseController(x.w).SetReadDeadline(time.Now())
	})
	return func() {
		if !prevent() {
			<-done // x.w must not be used once the handler has returned
		}
	}
}
