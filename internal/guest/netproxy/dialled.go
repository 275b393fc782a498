//go:build linux

package netproxy

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

const (
	// doorTime is how long a listener outlasts the last dial that needed it. Until then the code cannot bind its port on 0.0.0.0.
	doorTime = 10 * time.Second
	maxDoors = 128
)

// doors are the listeners that were opened for a dial, since a rule for every port cannot have them all ahead.
type doors struct {
	mu   sync.Mutex
	open []*door // least recently dialled first
}

type door struct {
	at       netip.AddrPort
	listener net.Listener
	timer    *time.Timer
}

// Dialled is told of an address that the code has dialled, one that egressmsg.Outward passed. If no listener
// of the relay's is for that address, it has the host record a denial, and returns once that is done.
func (r *Relay) Dialled(to netip.AddrPort) {
	if host := r.unserved(to); host != "" {
		_, _ = r.ask(egressmsg.Request{Op: egressmsg.OpUnrouted, Host: host, Port: to.Port()}) // the dial fails all the same
	}
}

// Dialling is Dialled for a dial that still waits, so that a listener can be opened for it if the host allows.
// It returns false if the dial must not go on, since it could end at a server of the code's own.
func (r *Relay) Dialling(to netip.AddrPort, datagram bool) bool {
	host := r.unserved(to)
	if host == "" {
		return true
	}
	req := egressmsg.Request{Op: egressmsg.OpDialling, Host: host, Port: to.Port()}
	local := isLocal(netip.PrefixFrom(to.Addr(), to.Addr().BitLen()))
	if datagram {
		req.Op = egressmsg.OpDatagram
	} else if !local {
		req.Op = egressmsg.OpUnrouted
	}
	if reply, err := r.ask(req); err != nil || !reply.OK {
		return !local || egressmsg.IsStandIn(to.Addr()) || isOwn(to.Addr()) // only what AddRoutes has made local is held back
	}
	if r.doors.hold(r, to, host) {
		return true
	}
	req.Op = egressmsg.OpShadowed
	_, _ = r.ask(req)
	return false
}

// isOwn reports whether addr is an interface's, as a pod's address is.
func isOwn(addr netip.Addr) bool {
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		n, ok := a.(*net.IPNet)
		return ok && n.IP.Equal(addr.AsSlice())
	})
}

// unserved returns the host that to stands for, or "" if it has a listener that lasts, or stands for nothing.
func (r *Relay) unserved(to netip.AddrPort) string {
	if egressmsg.IsStandIn(to.Addr()) {
		if name, ports := r.names.at(to.Addr()); !slices.Contains(ports, to.Port()) {
			return name
		}
	} else if !r.networks.serves(to) {
		return to.Addr().String()
	}
	return ""
}

// hold keeps a listener for host at an address for doorTime, and reports whether there is one.
func (d *doors) hold(r *Relay, at netip.AddrPort, host string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	held := &door{at: at}
	if i := slices.IndexFunc(d.open, func(o *door) bool { return o.at == at }); i >= 0 {
		held.listener = d.remove(i)
	} else {
		var err error
		held.listener, err = r.listen(at, func(netip.Addr) (egressmsg.Request, bool) {
			return egressmsg.Request{Op: egressmsg.OpConnect, Host: host, Port: at.Port()}, true
		})
		if err != nil {
			return false
		}
	}
	if len(d.open) == maxDoors {
		_ = d.remove(0).Close()
	}
	held.timer = time.AfterFunc(doorTime, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if i := slices.Index(d.open, held); i >= 0 {
			_ = d.remove(i).Close()
		}
	})
	d.open = append(d.open, held)
	return true
}

// remove needs mu, and leaves the listener open.
func (d *doors) remove(i int) net.Listener {
	old := d.open[i]
	old.timer.Stop()
	d.open = slices.Delete(d.open, i, i+1)
	return old.listener
}
