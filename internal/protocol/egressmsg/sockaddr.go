package egressmsg

import (
	"encoding/binary"
	"net/netip"
)

// IsStandIn reports whether addr is in 127.77.0.0/16, whose addresses stand in for allowed names.
func IsStandIn(addr netip.Addr) bool {
	return addr.Is4() && addr.As4()[0] == 127 && addr.As4()[1] == 77
}

// Outward reads a struct sockaddr of Linux's, and reports whether it names something other than the sandbox.
// Port 0 does not: resolvers connect to it only to learn their route.
func Outward(sockaddr []byte) (to netip.AddrPort, ok bool) {
	const inet, inet6 = 2, 10
	var addr netip.Addr
	switch {
	case len(sockaddr) >= 8 && binary.LittleEndian.Uint16(sockaddr) == inet:
		addr = netip.AddrFrom4([4]byte(sockaddr[4:]))
	case len(sockaddr) >= 24 && binary.LittleEndian.Uint16(sockaddr) == inet6:
		addr = netip.AddrFrom16([16]byte(sockaddr[8:])).Unmap()
	default:
		return to, false
	}
	to = netip.AddrPortFrom(addr, binary.BigEndian.Uint16(sockaddr[2:]))
	return to, to.Port() != 0 && !addr.IsUnspecified() && (!addr.IsLoopback() || IsStandIn(addr))
}
