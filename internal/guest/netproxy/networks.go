//go:build linux

package netproxy

import (
	"net"
	"net/netip"
	"slices"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

const (
	// A range with more host bits than this gets one wildcard listener, which
	// takes the port from the code on every address.
	maxListedBits       = 4
	maxNetworkListeners = 128
)

// listenOnNetworks serves clients that dial an allowed address themselves. That
// takes a local address, so it works for loopback and after AddRoutes. Whatever
// cannot be served here is still reached through the proxy.
func (r *Relay) listenOnNetworks(networks []egressmsg.Network) {
	tried := map[netip.AddrPort]bool{}
	for _, n := range networks {
		if !isLocal(n.Prefix) {
			continue
		}
		r.served = append(r.served, n)
		for _, addr := range listenAddrs(n.Prefix) {
			at := netip.AddrPortFrom(addr, n.Port)
			if tried[at] || len(tried) == maxNetworkListeners {
				continue
			}
			tried[at] = true
			_, _ = r.listen(at, func(dialled netip.Addr) (egressmsg.Request, bool) {
				return egressmsg.Request{Op: egressmsg.OpConnect, Host: dialled.String(), Port: n.Port},
					slices.ContainsFunc(networks, func(n egressmsg.Network) bool { return n.Prefix.Contains(dialled) })
			})
		}
	}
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
