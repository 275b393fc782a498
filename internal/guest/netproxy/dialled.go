//go:build linux

package netproxy

import (
	"net/netip"
	"slices"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

// Dialled is told of an address that the code dials, one that egressmsg.Outward passed. If no listener
// of the relay's is for that address, it has the host record a denial, and returns once that is done.
func (r *Relay) Dialled(to netip.AddrPort) {
	host := to.Addr().String()
	if egressmsg.IsStandIn(to.Addr()) {
		name, ports := r.names.at(to.Addr())
		if name == "" || slices.Contains(ports, to.Port()) {
			return
		}
		host = name
	} else if slices.ContainsFunc(r.served, func(n egressmsg.Network) bool { return n.Port == to.Port() && n.Prefix.Contains(to.Addr()) }) {
		return
	}
	_, _ = r.ask(egressmsg.Request{Op: egressmsg.OpUnrouted, Host: host, Port: to.Port()}) // the dial fails all the same
}
