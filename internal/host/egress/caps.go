package egress

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

// admit takes a place under the caps for a connection to t.
func (g *Gateway) admit(t target) (release func(), err error) {
	if g.cfg.MaxBytes >= 0 && g.bytes.Load() >= g.cfg.MaxBytes {
		return nil, g.denyBytes(t)
	}
	release = sync.OnceFunc(func() { g.conns.Add(-1) })
	if g.conns.Add(1) > int64(g.cfg.MaxConnections) {
		release()
		return nil, g.denyWith(t, fmt.Sprintf("the sandbox already has its %d connections open", g.cfg.MaxConnections),
			"close each connection when done with it, and open fewer at a time")
	}
	return release, nil
}

func (g *Gateway) denyBytes(t target) error {
	return g.denyWith(t, fmt.Sprintf("the sandbox has used its %d bytes of network traffic", g.cfg.MaxBytes),
		"do not retry, and work with what you have or ask the operator to raise {Network.MaxTraffic}")
}

// spend counts bytes of traffic, and reports whether they are within the cap.
func (g *Gateway) spend(n int) bool {
	return n == 0 || g.cfg.MaxBytes < 0 || g.bytes.Add(int64(n)) <= g.cfg.MaxBytes
}

// spendUnpacked counts what the host has decompressed of a reply from t. A small reply can
// keep it busy for hours with nothing to read or send, so this also notices the end of ctx.
func (g *Gateway) spendUnpacked(ctx context.Context, t target, n int) error {
	if !g.spend(n) {
		return g.denyBytes(t)
	}
	return ctx.Err()
}

// outbound is a connection to the outside. It holds a place under the cap on
// connections, and every byte that it carries counts.
type outbound struct {
	net.Conn
	s       *stream
	route   route
	release func()
	stop    func() bool // detaches it from its context
	revoked atomic.Bool // the rules no longer allow it
	// Each of these records its denial, once.
	capped, withdrawn func() error
}

// pass returns the denial if n more bytes may not pass.
func (o *outbound) pass(n int) error {
	switch {
	case o.revoked.Load():
		return o.withdrawn()
	case !o.s.g.spend(n):
		return o.capped()
	}
	return nil
}

func (o *outbound) Read(p []byte) (int, error) {
	n, err := o.Conn.Read(p)
	if denied := o.pass(n); denied != nil {
		return 0, denied
	}
	return n, err
}

func (o *outbound) Write(p []byte) (int, error) {
	if denied := o.pass(len(p)); denied != nil {
		return 0, denied
	}
	return o.Conn.Write(p)
}

// revoke records the denial, and then resets both ends.
func (o *outbound) revoke() {
	_ = o.withdrawn()
	_ = o.SetLinger(0)
	o.end()
	o.s.cancel()
}

func (o *outbound) CloseWrite() error { return egressmsg.CloseWrite(o.Conn) }

// SetLinger lets egressmsg.Abort reach the socket, so that a cut upload does not
// look complete.
func (o *outbound) SetLinger(seconds int) error {
	if tcp, ok := o.Conn.(*net.TCPConn); ok {
		return tcp.SetLinger(seconds)
	}
	return nil
}

func (o *outbound) Close() error {
	o.stop()
	o.end()
	return nil
}

func (o *outbound) end() {
	o.s.g.forget(o)
	o.release()
	_ = o.Conn.Close()
}
