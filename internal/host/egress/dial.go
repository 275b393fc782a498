package egress

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	resolveTimeout = 10 * time.Second
	// Behind a proxy there is often no resolver to answer.
	proxiedResolveTimeout = 2 * time.Second
	dialTimeout           = 20 * time.Second
	// dialStagger is how long an address has before the next is tried as well.
	dialStagger = 300 * time.Millisecond
	maxAddrs    = 8
)

// connect is the only way out: it judges t, records the decision and dials. The
// connection ends with ctx. An error is a *denial, or a failure.
func (g *Gateway) connect(ctx context.Context, t target) (net.Conn, error) {
	// First, because looking up a denied name would carry data out in the
	// query (CVE-2024-29018).
	if ports := g.policy.ports(t.host); !slices.Contains(ports, t.port) {
		return nil, g.denyWith(t, g.whyNot(ports), askFor(t))
	}
	release, err := g.admit(t)
	if err != nil {
		return nil, err
	}
	conn, err := g.dial(ctx, t)
	if err != nil {
		release()
		return nil, err
	}
	out := &outbound{Conn: conn, g: g, release: release, capped: sync.OnceValue(func() error { return g.denyBytes(t) })}
	out.stop = context.AfterFunc(ctx, out.end)
	return out, nil
}

// failure is an error whose text tells the code nothing about the host.
type failure string

func (f failure) Error() string { return string(f) }

func (g *Gateway) dial(ctx context.Context, t target) (net.Conn, error) {
	if pinned := g.policy.pins[t.name]; pinned != nil {
		if err := g.allow(t, "on the allow-list, at a pinned address"); err != nil {
			return nil, err
		}
		return g.dialAny(ctx, pinned, t.port)
	}
	proxied := g.proxy != nil && !g.proxy.bypassed(t)
	found := g.resolve(ctx, t.host, proxied)
	own, err := g.cfg.OwnAddrs()
	if err != nil {
		return nil, g.deny(t, "the host's own addresses could not be listed")
	}
	var usable []netip.Addr
	var refused string
	for _, addr := range found {
		addr = addr.Unmap().WithZone("")
		guard, isGuarded := guardOf(addr, own)
		expected := slices.Contains(g.cfg.Private, t.name) && guard.private
		if isGuarded && !expected && !g.policy.names(addr, t.port, guard.prefix.Bits()) {
			refused = guard.kind
			continue
		}
		proxied = proxied && !isGuarded
		usable = append(usable, addr)
	}
	// A proxy could pick any of the addresses, so all must pass.
	if refused != "" && (len(usable) == 0 || proxied) {
		return nil, g.denyWith(t, "it leads to "+refused+", which the operator has not named", askForAddress)
	}
	reason := "on the allow-list"
	switch {
	case proxied:
		reason += ", through the upstream proxy, which picks the address"
	case len(usable) == 0:
		reason += ", but the name did not resolve"
	}
	if err := g.allow(t, reason); err != nil {
		return nil, err
	}
	switch {
	case proxied:
		return g.proxy.dial(ctx, g, t)
	case len(usable) == 0:
		return nil, failure("the name did not resolve")
	}
	return g.dialAny(ctx, usable, t.port)
}

// resolve returns nothing for a name that does not resolve.
func (g *Gateway) resolve(ctx context.Context, h host, proxied bool) []netip.Addr {
	if h.name == "" {
		return []netip.Addr{h.addr}
	}
	timeout := resolveTimeout
	if proxied {
		timeout = proxiedResolveTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	name := h.name
	if strings.Contains(name, ".") {
		name += "." // keeps the host's search domains from making another name of it
	}
	addrs, err := g.cfg.Resolve(ctx, name)
	if err != nil {
		return nil
	}
	return addrs
}

// dialAny returns the first of addrs to answer, trying them in order with overlap.
func (g *Gateway) dialAny(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs = addrs[:min(len(addrs), maxAddrs)]
	won := make(chan net.Conn)
	lost := make(chan struct{}, len(addrs))
	for started, failed := 0, 0; failed < len(addrs); {
		var next <-chan time.Time
		if started < len(addrs) {
			address := netip.AddrPortFrom(addrs[started], port).String()
			started++
			next = time.After(dialStagger)
			go func() {
				conn, err := g.cfg.Dial(ctx, address)
				if err != nil {
					lost <- struct{}{}
					return
				}
				select {
				case won <- conn:
				case <-ctx.Done():
					_ = conn.Close()
				}
			}()
		}
		select {
		case conn := <-won:
			return conn, nil
		case <-lost:
			failed++
		case <-next:
		case <-ctx.Done():
			return nil, failure("the host did not answer in time")
		}
	}
	return nil, failure("the host refused the connection or cannot be reached")
}
