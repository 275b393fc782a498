package egress

import (
	"net"
	"net/netip"
	"slices"
	"sync"
)

// guarded is a range that is denied unless a rule lies within it. A rule for
// 0.0.0.0/0 therefore opens no private range, and one for 169.254.0.0/16 does
// not open the metadata service.
type guarded struct {
	prefix  netip.Prefix
	kind    string
	private bool // an organisation's own servers may be found in it
}

// guardedRanges lists the narrowest first.
var guardedRanges = sync.OnceValue(func() []guarded {
	var all []guarded
	add := func(kind string, private bool, prefixes ...string) {
		for _, prefix := range prefixes {
			all = append(all, guarded{netip.MustParsePrefix(prefix), kind + " address", private})
		}
	}
	add("a loopback", true, "127.0.0.0/8", "::1/128")
	add("a private", true, "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10")
	add("a carrier-NAT", true, "100.64.0.0/10")
	add("an unspecified", false, "0.0.0.0/8", "::/128")
	add("a link-local", false, "169.254.0.0/16", "fe80::/10")
	add("a cloud metadata", false, "169.254.169.254/32", "169.254.170.2/32", "169.254.170.23/32", "100.100.100.200/32",
		"168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::254/128", "fd00:ec2::23/128", "fd20:ce::254/128")
	add("a NAT64", false, "64:ff9b::/96", "64:ff9b:1::/48")
	add("an IPv4-in-IPv6", false, "::/96", "::ffff:0:0:0/96", "2002::/16", "2001::/32")
	add("a multicast", false, "224.0.0.0/4", "ff00::/8")
	add("a reserved", false, "192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "240.0.0.0/4",
		"::/3", "4000::/2", "8000::/1") // the last three are all of IPv6 outside global unicast
	slices.SortFunc(all, func(a, b guarded) int { return b.prefix.Bits() - a.prefix.Bits() })
	return all
})

// guardOf returns the narrowest guarded range around addr, which must be
// unmapped and have no zone. own are this machine's addresses.
func guardOf(addr netip.Addr, own []netip.Addr) (guarded, bool) {
	if !addr.IsLoopback() && slices.Contains(own, addr) {
		return guarded{netip.PrefixFrom(addr, addr.BitLen()), "an address of the host", true}, true
	}
	for _, g := range guardedRanges() {
		if g.prefix.Contains(addr) {
			return g, true
		}
	}
	return guarded{}, false
}

func interfaceAddrs() ([]netip.Addr, error) {
	found, err := net.InterfaceAddrs()
	var addrs []netip.Addr
	for _, a := range found {
		if n, ok := a.(*net.IPNet); ok {
			if addr, ok := netip.AddrFromSlice(n.IP); ok {
				addrs = append(addrs, addr.Unmap())
			}
		}
	}
	return addrs, err
}
