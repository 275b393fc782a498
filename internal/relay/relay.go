//go:build linux

// Package relay is the guest's side of egress. It offers the code a resolver,
// an HTTP proxy and listeners that stand in for allowed hosts, all on loopback,
// and passes whatever arrives to the host. It decides nothing.
package relay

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

	"github.com/sable/sable/internal/relay/link"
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
	ctx      context.Context
	cancel   context.CancelFunc
	names    names

	// Set by Start.
	resolver  *net.UDPConn
	listeners []net.Listener
}

// Start begins to serve. open makes a new stream to the host's gateway.
//
// The caller must be in the sandbox's own network namespace, with loopback up
// and low ports allowed.
func Start(cfg link.Config, open func() (net.Conn, error)) (*Relay, error) {
	r := &Relay{open: open, slots: make(chan struct{}, max(cfg.MaxConnections, 0)+spareConnections)}
	r.hostname, _ = os.Hostname() // Without one, there is no such name to answer.
	r.ctx, r.cancel = context.WithCancel(context.Background())

	var err error
	proxyAddr := link.ProxyAddr
	if cfg.Shared {
		proxyAddr = link.SharedProxyAddr
		r.resolveOverTCP()
	} else if r.resolver, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(link.ResolverIP), Port: 53}); err != nil {
		r.cancel()
		return nil, fmt.Errorf("start the sandbox's resolver, which needs loopback up and low ports allowed: %w", err)
	}
	proxy, err := r.listen(netip.MustParseAddrPort(proxyAddr), func(netip.Addr) (link.Request, bool) {
		return link.Request{Op: link.OpProxy}, true
	})
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("start the sandbox's proxy: %w", err)
	}
	r.listeners = append(r.listeners, proxy)
	r.listenOnNetworks(cfg.Networks)
	if r.resolver != nil {
		go r.serveDNS()
	}
	return r, nil
}

// Close stops listening and cuts every connection. Closing twice is harmless.
func (r *Relay) Close() {
	r.cancel()
	if r.resolver != nil {
		_ = r.resolver.Close()
	}
	for _, l := range r.listeners {
		_ = l.Close()
	}
	r.names.close()
}

// route gives the request for a connection that was made to an address.
type route func(dialled netip.Addr) (req link.Request, ok bool)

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
	l, err := lc.Listen(r.ctx, network, addr.String())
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
		select {
		case slots <- struct{}{}:
		case <-r.ctx.Done():
			link.Abort(client)
			return
		}
		go func() {
			defer func() { <-slots }()
			serve(client)
		}()
	}
}

func (r *Relay) forward(client net.Conn, to route) {
	req, ok := to(client.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
	if !ok {
		link.Abort(client)
		return
	}
	stream, reply, err := r.request(req)
	if err != nil {
		link.Abort(client)
		return
	}
	abort := func() {
		link.Abort(client)
		_ = stream.Close()
	}
	if !reply.OK {
		abort()
		return
	}
	defer context.AfterFunc(r.ctx, abort)()
	link.Join(stream, client, stream.Gone())
}

// request opens a stream with req and waits for the reply, if req has one.
func (r *Relay) request(req link.Request) (*link.Conn, link.Reply, error) {
	raw, err := r.open()
	if err != nil {
		return nil, link.Reply{}, err
	}
	stream := link.NewConn(raw)
	_ = stream.SetDeadline(time.Now().Add(replyTimeout))
	reply := link.Reply{OK: true}
	if err = req.Write(stream); err == nil && req.Op != link.OpProxy {
		reply, err = link.ReadReply(stream)
	}
	if err != nil {
		_ = stream.Close()
		return nil, link.Reply{}, err
	}
	_ = stream.SetDeadline(time.Time{})
	return stream, reply, nil
}

// ask is request for a stream that ends with its reply.
func (r *Relay) ask(op link.Op, name string) (link.Reply, error) {
	stream, reply, err := r.request(link.Request{Op: op, Host: name})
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
