package sable

import (
	"context"
	"net"

	"github.com/sable/sable/internal/base/errdefs"
)

// Dial connects to a TCP port on the sandbox's loopback. ctx bounds only the
// connecting. Like a TCP connection, the result has a CloseWrite method.
func (s *Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	if !s.can.Network {
		return nil, errdefs.Unsupportedf("the %s back end has no ports; choose another", s.isolation.Backend)
	}
	if port < 1 || port > 65535 {
		return nil, errdefs.Invalidf("%d is not a port; give one from 1 to 65535", port)
	}
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.leave()
	conn, err := s.guest.Dial(ctx, port)
	if recordErr := s.record(ctx, &Event{Kind: EventTransfer, Transfer: &Transfer{Op: "dial", Port: port}, Err: err}); recordErr != nil {
		if conn != nil {
			conn.Close()
		}
		return nil, recordErr
	}
	return conn, err
}
