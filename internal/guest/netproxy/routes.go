//go:build linux

package netproxy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// AddRoutes makes a plan's Routes local to the calling thread's network
// namespace, so that Start can listen on them. A back end calls it there while
// it still has CAP_NET_ADMIN, after it has brought loopback up. It does nothing
// when no rule names an address. The routes lead only to loopback.
func AddRoutes(prefixes []netip.Prefix) error {
	for _, p := range prefixes {
		if p.Addr().IsLoopback() {
			continue
		}
		// A rule with two ports asks for its route twice. Names and the proxy work without the route to everywhere.
		if err := addLocalRoute(p); err != nil && !errors.Is(err, unix.EEXIST) && p.Bits() > 0 {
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
	if p.Addr().Is4() && p.Bits() == 0 { // or a program that asks which address it sends from is told the one that it sends to
		attr(unix.RTA_PREFSRC, []byte{127, 0, 0, 1})
	}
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
