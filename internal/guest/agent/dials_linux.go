package agent

import (
	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// A dial to an address that the sandbox has no route to fails in its kernel, and the relay never hears of it. So the
// guest looks at each address on its way to the kernel. That guards nothing: every call goes on as it would have.

// maxReporting bounds the dials that are being reported. Any more wait in the kernel.
const maxReporting = 16

// watchDials does nothing where the kernel cannot hold a call for the guest: on gVisor, whose trace the
// host reads instead, and beneath a supervisor that holds calls itself. On a shared network a dial may succeed.
func (g *guest) watchDials() {
	if g.config.SharedLoopback || OnGVisor() {
		return
	}
	done := make(chan struct{})
	g.onMain <- func() { // the code inherits this thread's filters
		defer close(done)
		if listener, flags, err := seccomp.Listen(seccomp.Dialling()); err == nil {
			g.listenFlags = flags
			go g.reportDials(listener)
		}
	}
	<-done
}

func (g *guest) reportDials(listener int) {
	busy := make(chan struct{}, maxReporting)
	seccomp.Observe(listener, func(call seccomp.Held) {
		to, outward := egressmsg.Outward(call.Sockaddr())
		if !outward || !g.used.Load() { // the host does not answer a sandbox that waits in a pool
			call.Continue()
			return
		}
		busy <- struct{}{}
		go func() {
			g.relay.Dialled(to)
			call.Continue()
			<-busy
		}()
	})
}
