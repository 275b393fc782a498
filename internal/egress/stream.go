package egress

import (
	"context"
	"time"

	"github.com/sable/sable/internal/relay/link"
)

// stream is one stream from the guest.
type stream struct {
	*link.Conn
	g      *Gateway
	ctx    context.Context // ends with the stream
	cancel context.CancelFunc
}

// serve handles the stream to its end.
func (s *stream) serve() {
	_ = s.SetDeadline(time.Now().Add(messageTimeout))
	req, err := link.ReadRequest(s)
	if err != nil {
		return
	}
	_ = s.SetDeadline(time.Time{})
	if req.Op == link.OpProxy {
		(&httpSession{s: s, client: newPeekConn(s)}).serve()
		return
	}
	var reply link.Reply
	h, err := parseHost(req.Host)
	switch {
	case err != nil:
		_ = s.g.denyMalformed(req.Host, req.Port, err)
	case req.Op == link.OpLookup:
		reply.Ports = s.g.lookup(h)
		reply.OK = len(reply.Ports) > 0
	case req.Op == link.OpShadowed:
		_ = s.g.denyWith(target{host: h}, "a server in the sandbox holds this host's ports on every address", "bind that server to 127.0.0.1")
	default:
		t := target{h, req.Port}
		if server, err := s.g.connect(s.ctx, t); err == nil {
			defer server.Close()
			if (link.Reply{OK: true}).Write(s) == nil {
				s.tunnel(newPeekConn(s), server, t)
			}
			return
		}
	}
	_ = reply.Write(s)
}
