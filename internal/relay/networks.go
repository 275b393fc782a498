//go:build linux

package relay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/relay/link"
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
func (r *Relay) listenOnNetworks(networks []link.Network) {
	tried := map[netip.AddrPort]bool{}
	for _, n := range networks {
		if !isLocal(n.Prefix) {
			continue
		}
		for _, addr := range listenAddrs(n.Prefix) {
			at := netip.AddrPortFrom(addr, n.Port)
			if tried[at] || len(tried) == maxNetworkListeners {
				continue
			}
			tried[at] = true
			l, err := r.listen(at, func(dialled netip.Addr) (link.Request, bool) {
				return link.Request{Op: link.OpConnect, Host: dialled.String(), Port: n.Port},
					slices.ContainsFunc(networks, func(n link.Network) bool { return n.Prefix.Contains(dialled) })
			})
			if err == nil {
				r.listeners = append(r.listeners, l)
			}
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

// isLocal asks the routing table about p. Connecting a UDP socket sends nothing.
func isLocal(p netip.Prefix) bool {
	addr := p.Addr()
	if !p.IsSingleIP() {
		addr = addr.Next()
	}
	c, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 9)))
	if err != nil {
		return false
	}
	defer c.Close()
	source := c.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	return source == addr || source.IsLoopback()
}

// AddRoutes makes a plan's Routes local to the calling thread's network
// namespace, so that Start can listen on them. A back end calls it there while
// it still has CAP_NET_ADMIN, after it has brought loopback up. It does nothing
// when no rule names an address. The routes lead only to loopback.
func AddRoutes(prefixes []netip.Prefix) error {
	for _, p := range prefixes {
		if p.Addr().IsLoopback() {
			continue
		}
		// A rule with two ports asks for its route twice.
		if err := addLocalRoute(p); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("route %s to the sandbox's loopback: %w", p, err)
		}
	}
	return nil
}

// addLocalRoute is `ip route add local PREFIX dev lo`.
func addLocalRoute(p netip.Prefix) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(fd)

	const loopbackIndex = 1 // in every network namespace
	family := byte(unix.AF_INET)
	if p.Addr().Is6() {
		family = unix.AF_INET6
	}
	order := binary.NativeEndian
	msg := make([]byte, unix.SizeofNlMsghdr)
	msg = append(msg, family, byte(p.Bits()), 0, 0, // struct rtmsg
		unix.RT_TABLE_LOCAL, unix.RTPROT_STATIC, unix.RT_SCOPE_HOST, unix.RTN_LOCAL, 0, 0, 0, 0)
	attr := func(kind uint16, value []byte) {
		msg = order.AppendUint16(msg, uint16(unix.SizeofRtAttr+len(value)))
		msg = append(order.AppendUint16(msg, kind), value...)
	}
	attr(unix.RTA_DST, p.Addr().AsSlice())
	attr(unix.RTA_OIF, order.AppendUint32(nil, loopbackIndex))
	order.PutUint32(msg, uint32(len(msg)))
	order.PutUint16(msg[4:], unix.RTM_NEWROUTE)
	order.PutUint16(msg[6:], unix.NLM_F_REQUEST|unix.NLM_F_ACK|unix.NLM_F_CREATE|unix.NLM_F_EXCL)
	if err := unix.Sendto(fd, msg, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}

	ack := make([]byte, 512)
	n, err := unix.Read(fd, ack)
	if err != nil {
		return err
	}
	if n < unix.SizeofNlMsghdr+4 || order.Uint16(ack[4:]) != unix.NLMSG_ERROR {
		return errors.New("the kernel's answer is not an acknowledgement")
	}
	if code := int32(order.Uint32(ack[unix.SizeofNlMsghdr:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}
