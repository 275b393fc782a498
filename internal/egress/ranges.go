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
	prefix netip.Prefix
	kind   string
}

// private reports whether an organisation's own servers are found in the range.
func (g guarded) private() bool {
	return slices.Contains([]string{"a loopback address", "a private address", "a carrier-NAT address", "an address of the host"}, g.kind)
}

// guardedRanges lists the narrowest first.
var guardedRanges = sync.OnceValue(func() []guarded {
	var all []guarded
	for kind, prefixes := range map[string][]string{
		"a loopback":     {"127.0.0.0/8", "::1/128"},
		"an unspecified": {"0.0.0.0/8", "::/128"},
		"a private":      {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"},
		"a link-local":   {"169.254.0.0/16", "fe80::/10"},
		"a cloud metadata": {
			"169.254.169.254/32", "169.254.170.2/32", "169.254.170.23/32", "100.100.100.200/32",
			"168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::254/128", "fd00:ec2::23/128", "fd20:ce::254/128",
		},
		"a carrier-NAT":   {"100.64.0.0/10"},
		"a NAT64":         {"64:ff9b::/96", "64:ff9b:1::/48"},
		"an IPv4-in-IPv6": {"::/96", "::ffff:0:0:0/96", "2002::/16", "2001::/32"},
		"a multicast":     {"224.0.0.0/4", "ff00::/8"},
		"a reserved": {
			"192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "240.0.0.0/4",
			"::/3", "4000::/2", "8000::/1", // all of IPv6 outside global unicast
		},
	} {
		for _, prefix := range prefixes {
			all = append(all, guarded{netip.MustParsePrefix(prefix), kind + " address"})
		}
	}
	slices.SortFunc(all, func(a, b guarded) int { return b.prefix.Bits() - a.prefix.Bits() })
	return all
})

// guardOf returns the narrowest guarded range around addr, which must be
// unmapped and have no zone. own are this machine's addresses.
func guardOf(addr netip.Addr, own []netip.Addr) (guarded, bool) {
	if !addr.IsLoopback() && slices.Contains(own, addr) {
		return guarded{netip.PrefixFrom(addr, addr.BitLen()), "an address of the host"}, true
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
