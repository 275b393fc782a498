package egresstest

import (
	"net"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/yamux"

	"github.com/sable/sable/internal/protocol"
)

// Sessions returns the two ends of a sandbox's stream.
func Sessions(t testing.TB) (host, guest *yamux.Session) {
	t.Helper()
	a, b := net.Pipe()
	host, err := protocol.HostSession(a)
	if err != nil {
		t.Fatal(err)
	}
	if guest, err = protocol.GuestSession(b, new(atomic.Uint64)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = host.Close()
		_ = guest.Close()
	})
	return host, guest
}
