//go:build linux

package netproxy

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

const (
	// A range with more host bits than this gets one wildcard listener, which
	// takes the port from the code on every address.
	maxListedBits       = 4
	maxNetworkListeners = 128
)

// networks serves clients that dial an allowed address themselves. That
// takes a local address, so it works for loopback and after AddRoutes. Whatever
// cannot be served here is still reached through the proxy.
type networks struct {
	mu        sync.Mutex
	served    []egressmsg.Network             // the rules whose addresses a socket can dial
	listeners map[netip.AddrPort]net.Listener // nil where the port is taken
}

// set listens for rules, and no longer for any others.
func (n *networks) set(r *Relay, rules []egressmsg.Network) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.served = slices.DeleteFunc(slices.Clone(rules), func(rule egressmsg.Network) bool { return !isLocal(rule.Prefix) })
	wanted := map[netip.AddrPort]net.Listener{}
	for _, rule := range n.served {
		for _, addr := range listenAddrs(rule.Prefix) {
			if at := netip.AddrPortFrom(addr, rule.Port); len(wanted) < maxNetworkListeners {
				wanted[at] = n.listeners[at]
			}
		}
	}
	for at, l := range n.listeners {
		if l != nil && wanted[at] == nil {
			_ = l.Close()
		}
	}
	for at, l := range wanted {
		if l == nil {
			wanted[at], _ = r.listen(at, func(dialled netip.Addr) (egressmsg.Request, bool) {
				return egressmsg.Request{Op: egressmsg.OpConnect, Host: dialled.String(), Port: at.Port()},
					n.serves(netip.AddrPortFrom(dialled, at.Port()))
			})
		}
	}
	n.listeners = wanted
}

func (n *networks) serves(to netip.AddrPort) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.served, func(rule egressmsg.Network) bool { return rule.Port == to.Port() && rule.Prefix.Contains(to.Addr()) })
}

func listenAddrs(p netip.Prefix) []netip.Addr {
	if p.Addr().BitLen()-p.Bits() > maxListedBits {
		if p.Addr().Is4() {
			return []netip.Addr{netip.IPv4Unspecified()}
		}
		return []netip.Addr{netip.IPv6Unspecified()}
	}
	var addrs []netip.Addr
	for addr := p.Addr(); p.Contains(addr); addr = addr.Next() {
		addrs = append(addrs, addr)
	}
	return addrs
}

// isLocal asks the routing table about p. Connecting a UDP socket sends nothing, and port 0 is never reported as a dial.
func isLocal(p netip.Prefix) bool {
	addr := p.Addr()
	if addr.IsLoopback() {
		return true
	}
	if !p.IsSingleIP() {
		addr = addr.Next()
	}
	c, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	if err != nil {
		return false
	}
	defer c.Close()
	source := c.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	return source == addr || source.IsLoopback()
}
