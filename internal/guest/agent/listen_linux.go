package agent

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/protocol/fdpass"
)

// listen has the kernel hold some of the code's system calls for the guest. A thread can have only one
// listener, so it serves both the dials and the questions about the machine's size. Neither is a guard.
//
// It does nothing on gVisor, which has no listeners, and beneath a supervisor that has one itself.
func (g *guest) listen() {
	if OnGVisor() {
		return
	}
	dials := g.dialRules()
	done := make(chan struct{})
	g.onMain <- func() { // the code inherits this thread's filters
		defer close(done)
		rules := slices.Concat(dials, g.sizeCalls.rules())
		for _, flags := range []uintptr{seccomp.Seamless, seccomp.Steady, seccomp.Interruptible} { // the best that this kernel has
			if flags == seccomp.Interruptible {
				rules = dials // the others are answered in the caller's memory
			}
			if len(rules) == 0 {
				return
			}
			if listener, err := seccomp.Listen(rules, flags); err == nil {
				g.asked, g.listenFlags = rules, flags
				go g.observe(listener)
				return
			}
		}
	}
	<-done
}

// listenTo takes the listener that a fork sends first, since it has not inherited the guest's filter.
func (g *guest) listenTo(p *process) {
	if g.listenFlags == 0 {
		return
	}
	_, fds, _ := fdpass.Receive(p.reports) // awaitReady tells why a fork has ended
	for _, listener := range fds {
		go g.observe(listener)
	}
}

func (g *guest) observe(listener int) {
	reporting := make(chan struct{}, maxReporting)
	seccomp.Observe(listener, func(call seccomp.Held) (isDial bool) {
		if isDial = call.Call == unix.SYS_CONNECT || call.Call == unix.SYS_SENDTO; isDial {
			g.reportDial(call, reporting)
		} else {
			g.sizeCalls.answer(call)
		}
		return isDial
	})
}
