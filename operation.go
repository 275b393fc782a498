package sable

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sable/sable/internal/wire"
)

// patience is how long the guest may take over work of its own, such as
// comparing a large workspace, before it is given up.
const patience = 2 * time.Minute

// operation is one request to the guest, on a stream of its own.
type operation struct {
	*wire.Conn
	box    *Sandbox
	ctx    context.Context
	stream *yamux.Stream
	// detach stops ctx from ending the operation, and reports whether it had not yet.
	detach func() bool
}

// open sends a request. Until detach, the end of ctx ends the operation.
func (s *Sandbox) open(ctx context.Context, request *wire.Request) (*operation, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	op := &operation{box: s, ctx: ctx}
	stream, err := s.session.OpenStream()
	if err != nil {
		return nil, op.fail(err)
	}
	op.Conn, op.stream = wire.NewConn(stream, wire.MaxGuestFrame), stream
	op.detach = context.AfterFunc(ctx, op.abandon)
	op.extend()
	if err := op.SendJSON(wire.KindRequest, request); err != nil {
		op.close()
		return nil, op.fail(err)
	}
	return op, nil
}

// ask makes a request that has one answer.
func (s *Sandbox) ask(ctx context.Context, request *wire.Request, answer any) error {
	op, err := s.open(ctx, request)
	if err != nil {
		return err
	}
	defer op.close()
	return op.fail(op.Expect(wire.KindOK, answer))
}

// extend gives the guest its full patience from now.
func (op *operation) extend() {
	_ = op.stream.SetDeadline(time.Now().Add(patience))
	if op.ctx.Err() != nil { // the line above may have undone abandon
		op.abandon()
	}
}

func (op *operation) abandon() { _ = op.stream.SetDeadline(time.Unix(1, 0)) }

func (op *operation) close() {
	op.detach()
	op.stream.Close()
}

// fail turns an error of the stream into the caller's. Unless the guest refused
// in good order or the caller gave up, the guest cannot be relied on any more.
func (op *operation) fail(err error) error {
	var refusal *wire.Failure
	switch {
	case err == nil || errors.As(err, &refusal):
		return err
	case errors.Is(err, yamux.ErrTimeout) && op.ctx.Err() != nil:
		return op.ctx.Err()
	case errors.Is(err, yamux.ErrTimeout):
		err = errSilent
	case errors.Is(err, io.EOF) || op.box.session.IsClosed():
		err = errStreamEnded
	}
	op.box.lose(err)
	return op.box.cause
}

// entries passes on each batch up to the operation's last frame.
func (op *operation) entries(each func([]wire.Entry) error) (listed wire.Listed, err error) {
	payload, err := op.entriesUntil(wire.KindOK, each)
	if err != nil {
		return listed, err
	}
	return listed, op.fail(wire.Decode(payload, &listed))
}

// entriesUntil passes on each batch, and returns the payload of the frame that ends them.
func (op *operation) entriesUntil(last wire.Kind, each func([]wire.Entry) error) ([]byte, error) {
	// The guest sends a path once, and JSON spells a byte with six at most.
	const maxBytes = 256 << 20
	for count, bytes := 0, 0; ; {
		kind, payload, err := op.Recv()
		var batch []wire.Entry
		switch {
		case err != nil:
		case kind == last:
			return payload, nil
		case kind != wire.KindEntries:
			err = wire.Unexpected(kind)
		default:
			err = wire.Decode(payload, &batch)
		}
		if count, bytes = count+len(batch), bytes+len(payload); err == nil && (len(batch) == 0 || count > wire.MaxEntries || bytes > maxBytes) {
			err = fmt.Errorf("%w: too many entries, or a batch of none", wire.ErrProtocol)
		}
		if err != nil {
			return nil, op.fail(err)
		}
		if err := each(batch); err != nil {
			return nil, err
		}
	}
}
