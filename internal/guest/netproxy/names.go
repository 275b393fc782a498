//go:build linux

package netproxy

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

// maxNamePorts bounds the listeners, which a wildcard rule would not.
const maxNamePorts = 256

// names holds the addresses in 127.77.0.0/16 that stand in for allowed names.
// A name gets its listeners only once it is looked up, because each one keeps
// the code from binding that port on 0.0.0.0.
type names struct {
	mu     sync.Mutex
	recent []*standIn // least recently looked up first
	used   int        // the ports of all of recent
	last   uint16     // the low half of the last address given out

	changes atomic.Uint64 // of the host's rules, so far
}

type standIn struct {
	name      string
	addr      netip.Addr
	ports     []uint16
	asOf      uint64         // the changes that ports reflects
	listeners []net.Listener // by index in ports; nil where the port is taken
}

func (n *names) index(name string) int {
	return slices.IndexFunc(n.recent, func(s *standIn) bool { return s.name == name })
}

// ports returns the allowed ports of a name that has an address, unless the rules have changed since.
func (n *names) ports(name string) ([]uint16, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if i := n.index(name); i >= 0 && n.recent[i].asOf == n.changes.Load() {
		return n.recent[i].ports, true
	}
	return nil, false
}

// at returns the name that addr stands in for, or "", and its allowed ports.
func (n *names) at(addr netip.Addr) (string, []uint16) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if i := slices.IndexFunc(n.recent, func(s *standIn) bool { return s.addr == addr }); i >= 0 {
		return n.recent[i].name, n.recent[i].ports
	}
	return "", nil
}

// standIn returns name's address, and whether any of its ports is served.
func (n *names) standIn(r *Relay, name string, ports []uint16, asOf uint64) (netip.Addr, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(ports) == 0 {
		return netip.Addr{}, false
	}
	s := &standIn{name: name, ports: ports, asOf: asOf, listeners: make([]net.Listener, len(ports))}
	if i := n.index(name); i >= 0 {
		old := n.recent[i]
		s.addr = old.addr
		for j, port := range old.ports {
			if k := slices.Index(ports, port); k >= 0 {
				s.listeners[k], old.listeners[j] = old.listeners[j], nil
			}
		}
		n.drop(i)
	} else {
		s.addr = n.nextAddr()
	}
	for n.used+len(ports) > maxNamePorts {
		n.drop(0)
	}
	n.used += len(ports)
	n.recent = append(n.recent, s)

	served := false
	for i, port := range s.ports {
		if s.listeners[i] == nil {
			// On failure the code holds the port. The next lookup tries again.
			s.listeners[i], _ = r.listen(netip.AddrPortFrom(s.addr, port), func(netip.Addr) (egressmsg.Request, bool) {
				return egressmsg.Request{Op: egressmsg.OpConnect, Host: name, Port: port}, true
			})
		}
		served = served || s.listeners[i] != nil
	}
	return s.addr, served
}

// nextAddr goes round the whole range before it gives an address to another
// name, so that a client with a stale answer is refused and not misled.
func (n *names) nextAddr() netip.Addr {
	for {
		n.last++
		addr := netip.AddrFrom4([4]byte{127, 77, byte(n.last >> 8), byte(n.last)})
		if !slices.ContainsFunc(n.recent, func(s *standIn) bool { return s.addr == addr }) {
			return addr
		}
	}
}

func (n *names) drop(i int) {
	for _, l := range n.recent[i].listeners {
		if l != nil {
			_ = l.Close()
		}
	}
	n.used -= len(n.recent[i].ports)
	n.recent = slices.Delete(n.recent, i, i+1)
}
