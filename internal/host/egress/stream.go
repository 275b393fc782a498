package egress

import (
	"context"
	"time"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

// stream is one stream from the guest.
type stream struct {
	*egressmsg.Conn
	g      *Gateway
	ctx    context.Context // ends with the stream
	cancel context.CancelFunc
}

// serve handles the stream to its end.
func (s *stream) serve() {
	_ = s.SetDeadline(time.Now().Add(messageTimeout))
	req, err := egressmsg.ReadRequest(s)
	if err != nil {
		return
	}
	_ = s.SetDeadline(time.Time{})
	if req.Op == egressmsg.OpProxy {
		(&httpSession{s: s, client: newPeekConn(s)}).serve()
		return
	}
	var reply egressmsg.Reply
	h, err := parseHost(req.Host)
	switch {
	case err != nil:
		_ = s.g.denyMalformed(req.Host, req.Port, err)
	case req.Op == egressmsg.OpLookup:
		reply.Ports = s.g.lookup(h)
		reply.OK = len(reply.Ports) > 0
	case req.Op == egressmsg.OpShadowed:
		_ = s.g.denyWith(target{h, req.Port}, "a server in the sandbox holds this host's ports on every address", "bind that server to 127.0.0.1")
	case req.Op == egressmsg.OpDialling, req.Op == egressmsg.OpDatagram, req.Op == egressmsg.OpUnrouted:
		reply.OK = s.g.judgeDial(req.Op, target{h, req.Port})
	default:
		t := target{h, req.Port}
		if server, err := s.connect(t); err == nil {
			defer server.Close()
			if (egressmsg.Reply{OK: true}).Write(s) == nil {
				s.tunnel(newPeekConn(s), server, t)
			}
			return
		}
	}
	_ = reply.Write(s)
}
