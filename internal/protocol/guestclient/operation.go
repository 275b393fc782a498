package guestclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sable/sable/internal/protocol"
)

// Operation is one request in progress. Pass an error of its Conn through Fail.
type Operation struct {
	*protocol.Conn
	client *Client
	ctx    context.Context
	stream *yamux.Stream
	// detach stops ctx from ending the operation, and reports whether it had not yet.
	detach func() bool
}

// Open sends a request, and gives the guest Timeout to finish it. The end of ctx ends the operation. The caller must Close it.
func (c *Client) Open(ctx context.Context, request *protocol.Request) (*Operation, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	request.User, request.RootRights = UserOf(ctx), ctx.Value(rootRightsKey{}) != nil
	op := &Operation{client: c, ctx: ctx}
	stream, err := c.session.OpenStream()
	if err != nil {
		return nil, op.Fail(err)
	}
	op.Conn, op.stream = protocol.NewConn(stream, protocol.MaxGuestFrame), stream
	op.detach = context.AfterFunc(ctx, op.interrupt)
	op.ResetTimeout()
	if err := op.SendJSON(protocol.KindRequest, request); err != nil {
		op.Close()
		return nil, op.Fail(err)
	}
	return op, nil
}

// ResetTimeout gives the guest Timeout from now.
func (op *Operation) ResetTimeout() { op.setDeadline(time.Now().Add(Timeout)) }

// ClearTimeout lets the guest take any time.
func (op *Operation) ClearTimeout() { op.setDeadline(time.Time{}) }

func (op *Operation) setDeadline(t time.Time) {
	_ = op.stream.SetDeadline(t)
	if op.ctx.Err() != nil { // the line above may have undone an interrupt
		op.interrupt()
	}
}

func (op *Operation) interrupt() { _ = op.stream.SetDeadline(time.Unix(1, 0)) }

// Close hangs up.
func (op *Operation) Close() {
	op.detach()
	op.stream.Close()
}

// Fail turns an error of the stream into the caller's. Unless the guest sent a
// refusal or the context has ended, the guest is given up.
func (op *Operation) Fail(err error) error {
	var refusal *protocol.Failure
	switch {
	case err == nil || errors.As(err, &refusal):
		return err
	case errors.Is(err, yamux.ErrTimeout) && op.ctx.Err() != nil:
		return op.ctx.Err()
	case errors.Is(err, yamux.ErrTimeout):
		err = ErrSilent
	case errors.Is(err, io.EOF) || op.client.session.IsClosed():
		err = ErrEnded
	}
	return op.client.giveUp(err)
}

// Entries passes on each batch up to the operation's last frame.
func (op *Operation) Entries(each func([]protocol.Entry) error) (listed protocol.Listed, err error) {
	payload, err := op.EntriesUntil(protocol.KindOK, each)
	if err != nil {
		return listed, err
	}
	err = op.Fail(protocol.Decode(payload, &listed))
	return listed, err
}

// EntriesUntil passes on each batch, and returns the payload of the frame that ends them.
func (op *Operation) EntriesUntil(last protocol.Kind, each func([]protocol.Entry) error) ([]byte, error) {
	// The guest sends a path once, and JSON spells a byte with six at most.
	const maxBytes = 256 << 20
	for count, bytes := 0, 0; ; {
		kind, payload, err := op.Recv()
		var batch []protocol.Entry
		switch {
		case err != nil:
		case kind == last:
			return payload, nil
		case kind != protocol.KindEntries:
			err = protocol.Unexpected(kind)
		default:
			err = protocol.Decode(payload, &batch)
		}
		count, bytes = count+len(batch), bytes+len(payload)
		if err == nil && (len(batch) == 0 || count > protocol.MaxEntries || bytes > maxBytes) {
			err = fmt.Errorf("%w: too many entries, or a batch of none", protocol.ErrProtocol)
		}
		if err != nil {
			return nil, op.Fail(err)
		}
		if err := each(batch); err != nil {
			return nil, err
		}
	}
}
