//go:build linux

// Package netproxy is the guest's side of egress. It offers the code a resolver,
// an HTTP proxy and listeners that stand in for allowed hosts, all on loopback,
// and passes whatever arrives to the host. It decides nothing.
package netproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

const (
	// spareConnections lets connections past the host's cap reach the host,
	// which denies and records them. Any more wait in the kernel's backlog.
	spareConnections = 32
	// replyTimeout outlasts the host's own limits on resolving and dialling.
	replyTimeout = 90 * time.Second
)

// Relay serves one sandbox.
type Relay struct {
	open     func() (net.Conn, error)
	hostname string
	slots    chan struct{} // one for each relayed connection
	names    names
	networks networks
	doors    doors
}

// Start serves for as long as this process lives. open makes a new stream to the host's gateway.
//
// The caller must be in the sandbox's own network namespace, with loopback up
// and low ports allowed.
func Start(cfg egressmsg.Config, open func() (net.Conn, error)) (*Relay, error) {
	r := &Relay{open: open, slots: make(chan struct{}, max(cfg.MaxConnections, 0)+spareConnections)}
	r.hostname, _ = os.Hostname() // Without one, there is no such name to answer.

	proxyAddr := egressmsg.ProxyAddr
	if cfg.Shared {
		proxyAddr = egressmsg.SharedProxyAddr
		r.resolveOverTCP()
	} else {
		resolver, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(egressmsg.ResolverIP), Port: 53})
		if err != nil {
			return nil, fmt.Errorf("start the sandbox's resolver, which needs loopback up and low ports allowed: %w", err)
		}
		go r.serveDNS(resolver)
	}
	_, err := r.listen(netip.MustParseAddrPort(proxyAddr), func(netip.Addr) (egressmsg.Request, bool) {
		return egressmsg.Request{Op: egressmsg.OpProxy}, true
	})
	if err != nil {
		return nil, fmt.Errorf("start the sandbox's proxy: %w", err)
	}
	r.networks.set(r, cfg.Networks)
	return r, nil
}

// SetRules is told that the host's rules have changed. It takes only the Networks of cfg.
func (r *Relay) SetRules(cfg egressmsg.Config) {
	r.names.changes.Add(1)
	r.networks.set(r, cfg.Networks)
}

// route gives the request for a connection that was made to an address.
type route func(dialled netip.Addr) (req egressmsg.Request, ok bool)

func (r *Relay) listen(addr netip.AddrPort, to route) (net.Listener, error) {
	network := "tcp4"
	if addr.Addr().Is6() {
		network = "tcp6"
	}
	lc := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		// Both options only widen what works, so a kernel may refuse them.
		return c.Control(func(fd uintptr) {
			// Shares the port with a wildcard listener that sets it too.
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
			if addr.Addr().Is6() {
				// For bind, IPv6 does not count a local route as an address.
				_ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1)
			}
		})
	}}
	lc.SetMultipathTCP(false)
	l, err := lc.Listen(context.Background(), network, addr.String())
	if err != nil {
		return nil, err
	}
	go r.accept(l, r.slots, func(client net.Conn) { r.forward(client, to) })
	return l, nil
}

// accept serves each of l's clients in one of slots, until l is closed.
func (r *Relay) accept(l net.Listener, slots chan struct{}, serve func(net.Conn)) {
	for {
		client, err := l.Accept()
		if err != nil {
			if !retry(err) {
				return
			}
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			serve(client)
		}()
	}
}

func (r *Relay) forward(client net.Conn, to route) {
	req, ok := to(client.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
	if !ok {
		egressmsg.Abort(client)
		return
	}
	stream, reply, err := r.request(req)
	if err != nil {
		egressmsg.Abort(client)
		return
	}
	if !reply.OK {
		egressmsg.Abort(client)
		_ = stream.Close()
		return
	}
	egressmsg.Join(stream, client, stream.Gone())
}

// request opens a stream with req and waits for the reply, if req has one.
func (r *Relay) request(req egressmsg.Request) (*egressmsg.Conn, egressmsg.Reply, error) {
	raw, err := r.open()
	if err != nil {
		return nil, egressmsg.Reply{}, err
	}
	stream := egressmsg.NewConn(raw)
	_ = stream.SetDeadline(time.Now().Add(replyTimeout))
	reply := egressmsg.Reply{OK: true}
	if err = req.Write(stream); err == nil && req.Op != egressmsg.OpProxy {
		reply, err = egressmsg.ReadReply(stream)
	}
	if err != nil {
		_ = stream.Close()
		return nil, egressmsg.Reply{}, err
	}
	_ = stream.SetDeadline(time.Time{})
	return stream, reply, nil
}

// ask is request for a stream that ends with its reply.
func (r *Relay) ask(req egressmsg.Request) (egressmsg.Reply, error) {
	stream, reply, err := r.request(req)
	if err == nil {
		_ = stream.Close()
	}
	return reply, err
}

// retry pauses after a socket error that may pass, such as a lack of
// descriptors, and reports false once the socket is closed.
func retry(err error) bool {
	if errors.Is(err, net.ErrClosed) {
		return false
	}
	time.Sleep(50 * time.Millisecond)
	return true
}
