package sable

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wire"
)

// Dial connects to a TCP port on the sandbox's loopback. ctx bounds only the
// connecting. Like a TCP connection, the result has a CloseWrite method.
func (s *Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	if !s.can.Network {
		return nil, fault.Unsupportedf("the %s back end has no ports; choose another", s.isolation.Backend)
	}
	if port < 1 || port > 65535 {
		return nil, fault.Invalidf("%d is not a port; give one from 1 to 65535", port)
	}
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.leave()
	op, err := s.open(ctx, &wire.Request{Op: wire.OpDial, Port: port})
	if err != nil {
		return nil, err
	}
	if err = op.fail(op.Expect(wire.KindOK, nil)); err == nil && !op.detach() {
		err = ctx.Err()
	}
	if err = cmp.Or(s.record(ctx, &Event{Kind: EventTransfer, Transfer: &Transfer{Op: "dial", Port: port}, Err: err}), err); err != nil {
		op.close()
		return nil, err
	}
	_ = op.stream.SetDeadline(time.Time{})
	return wire.HalfCloser{Stream: op.stream}, nil
}
