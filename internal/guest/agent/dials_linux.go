package agent

import (
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// A dial to an address that the sandbox has no route to fails in its kernel, and the relay never hears of it. So the
// guest looks at each address on its way to the kernel. That guards nothing: it lets the relay report the dial, or listen for it.
//
// To connect a UDP socket is no dial. It sends nothing, and is how browsers and resolvers ask which routes and addresses they have.

// maxReporting bounds the dials that are being reported. Any more wait in the kernel.
const maxReporting = 16

// dialRules returns none where a dial may succeed, on a shared network. On gVisor the host reads a trace instead.
func (g *guest) dialRules() []seccomp.Rule {
	if g.relay == nil || g.config.SharedLoopback {
		return nil
	}
	return seccomp.Dialling()
}

func (g *guest) reportDial(call seccomp.Held, busy chan struct{}) {
	to, outward := egressmsg.Outward(call.Sockaddr())
	if !outward || call.Call == unix.SYS_CONNECT && call.IsUDP() || !g.used.Load() { // the host does not answer a sandbox that waits in a pool
		call.Continue()
		return
	}
	busy <- struct{}{}
	go func() {
		if g.relay.Dialling(to, call.IsUDP()) {
			call.Continue()
		} else {
			call.Return(0, unix.ENETUNREACH)
		}
		<-busy
	}()
}
