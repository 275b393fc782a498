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

// route is the way that a connection takes to its target.
type route struct {
	target target
	addr   netip.Addr   // not valid if the upstream proxy picks it
	own    []netip.Addr // this machine's addresses
}

// connect is the only way out: it judges t, records the decision and dials. The
// connection ends with the stream. An error is a *denial, or a failure.
func (s *stream) connect(t target) (net.Conn, error) {
	g, p := s.g, s.g.policy.Load()
	// First, because looking up a denied name would carry data out in the
	// query (CVE-2024-29018).
	if !p.allows(t) {
		return nil, g.denyWith(t, p.whyNot(t.host), askFor(t))
	}
	release, err := g.admit(t)
	if err != nil {
		return nil, err
	}
	out := &outbound{
		s: s, route: route{target: t}, release: release,
		capped: sync.OnceValue(func() error { return g.denyBytes(t) }),
		withdrawn: sync.OnceValue(func() error {
			return g.denyWith(t, "the sandbox's rules have changed, and no longer allow it", askFor(t))
		}),
	}
	if out.Conn, err = g.dial(s.ctx, p, &out.route); err != nil {
		release()
		return nil, err
	}
	if !g.track(out) {
		out.end()
		return nil, out.withdrawn()
	}
	out.stop = context.AfterFunc(s.ctx, out.end)
	return out, nil
}

// failure is an error whose text tells the code nothing about the host.
type failure string

func (f failure) Error() string { return string(f) }

// refusal says why the address of way is denied under p, or is "". A caller's rule
// opens a guarded range only if one of the operator's does too.
func (g *Gateway) refusal(p *policy, way route) string {
	t := way.target
	if slices.ContainsFunc(p.exceptions, func(r rule) bool { return r.allows(target{host{addr: way.addr}, t.port}) }) {
		return "it leads to an address that a rule excepts"
	}
	guard, isGuarded := guardOf(way.addr, way.own)
	expected := p.pins[t.name] != nil || guard.private && slices.Contains(g.cfg.Private, t.name)
	opens := func(p *policy) bool { return expected && p.lists(t) || p.names(way.addr, t.port, guard.prefix.Bits()) }
	if !isGuarded || opens(p) && opens(&g.most) {
		return ""
	}
	return "it leads to " + guard.kind + ", which the operator has not named"
}

// proxyMayPick reports whether the upstream proxy is given t's name, by which proxies filter. It then looks the name up
// again, so it is given the address that was judged where the code can choose any name, or some addresses are excepted.
func (g *Gateway) proxyMayPick(p *policy, t target) bool {
	return len(p.exceptions) == 0 && p.lists(t) && g.most.lists(t)
}

// dial connects to way's target, and fills in the rest of way.
func (g *Gateway) dial(ctx context.Context, p *policy, way *route) (conn net.Conn, err error) {
	t := way.target
	found := p.pins[t.name]
	pinned := found != nil
	proxied := !pinned && g.proxy != nil && !g.proxy.bypassed(t)
	byName := proxied && t.name != "" && g.proxyMayPick(p, t)
	if !pinned {
		found = g.resolve(ctx, t.host, byName)
	}
	if way.own, err = g.cfg.OwnAddrs(); err != nil {
		return nil, g.deny(t, "the host's own addresses could not be listed")
	}
	var usable []netip.Addr
	var refused string
	for _, addr := range found {
		addr = addr.Unmap().WithZone("")
		if why := g.refusal(p, route{t, addr, way.own}); why != "" {
			refused = why
			continue
		}
		if _, isGuarded := guardOf(addr, way.own); isGuarded {
			proxied, byName = false, false
		}
		usable = append(usable, addr)
	}
	// A proxy could pick any of the addresses, so all must pass.
	if refused != "" && (len(usable) == 0 || byName) {
		return nil, g.denyWith(t, refused, askForAddress)
	}
	reason := "on the allow-list"
	switch {
	case pinned:
		reason += ", at a pinned address"
	case byName:
		reason += ", through the upstream proxy, which picks the address"
	case proxied && len(usable) == 0:
		return nil, g.denyWith(t, "the name did not resolve, so the upstream proxy might lead it to a private address",
			"check the name, or ask the operator to list it in {Network.AllowHosts}")
	case proxied:
		reason += ", through the upstream proxy"
	case len(usable) == 0:
		reason += ", but the name did not resolve"
	}
	if err := g.allow(t, reason); err != nil {
		return nil, err
	}
	switch {
	case byName:
		return g.proxy.dial(ctx, g, t)
	case len(usable) == 0:
		return nil, failure("the name did not resolve")
	case proxied:
		way.addr = usable[max(slices.IndexFunc(usable, netip.Addr.Is4), 0)] // a proxy is likelier to have IPv4
		return g.proxy.dial(ctx, g, target{host{addr: way.addr}, t.port})
	}
	conn, way.addr, err = g.dialAny(ctx, usable, t.port)
	return conn, err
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
func (g *Gateway) dialAny(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs = addrs[:min(len(addrs), maxAddrs)]
	type winner struct {
		conn net.Conn
		addr netip.Addr
	}
	won := make(chan winner)
	lost := make(chan struct{}, len(addrs))
	for started, failed := 0, 0; failed < len(addrs); {
		var next <-chan time.Time
		if started < len(addrs) {
			address := netip.AddrPortFrom(addrs[started], port)
			started++
			next = time.After(dialStagger)
			go func() {
				conn, err := g.cfg.Dial(ctx, address.String())
				if err != nil {
					lost <- struct{}{}
					return
				}
				select {
				case won <- winner{conn, address.Addr()}:
				case <-ctx.Done():
					_ = conn.Close()
				}
			}()
		}
		select {
		case w := <-won:
			return w.conn, w.addr, nil
		case <-lost:
			failed++
		case <-next:
		case <-ctx.Done():
			return nil, netip.Addr{}, failure("the host did not answer in time")
		}
	}
	return nil, netip.Addr{}, failure("the host refused the connection or cannot be reached")
}
