package sable_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

// Whatever the gateway dials here leads to an echo on loopback.
func TestSocketsReachThePublicInternetOnAnyPort(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	echo := egresstest.ServeTCP(t, egresstest.Echo)
	var mu sync.Mutex
	var dialled []string
	spec := sable.Spec{Network: sable.Network{AllowHosts: []string{"@internet"}}}
	box, err := sable.OpenWithGateway(t.Context(), native.New(), spec, func(c *egress.Config) {
		c.Getenv = func(string) string { return "" }
		c.Resolve = func(_ context.Context, name string) ([]netip.Addr, error) {
			if name == "inside.test." {
				return []netip.Addr{netip.MustParseAddr("10.0.0.5")}, nil
			}
			return []netip.Addr{netip.MustParseAddr("203.0.113.7")}, nil
		}
		c.Dial = func(_ context.Context, address string) (net.Conn, error) {
			mu.Lock()
			defer mu.Unlock()
			dialled = append(dialled, address)
			return net.Dial("tcp", fmt.Sprint("127.0.0.1:", echo))
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	const probe = `
import socket, sys
own = socket.create_server(('0.0.0.0', 8000))
udp = socket.socket(type=socket.SOCK_DGRAM); udp.connect(('192.0.2.9', 9))
assert udp.getsockname()[0] == '127.0.0.1'
host, port, *datagram = sys.argv[1].split()
try:
    if datagram: udp.sendto(b'ping', (host, int(port)))
    else: s = socket.create_connection((host, port)); s.send(b'ping\n'); print(s.recv(9).decode(), end='')
except OSError: print('failed')`
	try := func(target, wantDial, wantHint string) {
		t.Helper()
		r, err := box.RunScript(t.Context(), sable.Code{Source: probe, Args: []string{target}})
		if err != nil {
			t.Fatal(err)
		}
		mu.Lock()
		defer mu.Unlock()
		if r.ExitCode != 0 || (r.Stdout == "ping\n") != (wantDial != "") || !slices.Equal(dialled, strings.Fields(wantDial)) || !strings.Contains(r.Hint, wantHint) || wantHint == "" && r.Hint != "" {
			t.Errorf("%s: printed %q, dialled %v, and has the hint %q\n%s", target, r.Stdout, dialled, r.Hint, r.Stderr)
		}
		dialled = nil
	}
	set := func(rules ...string) {
		t.Helper()
		if err := box.SetNetwork(t.Context(), sable.NetworkChange{AllowHosts: rules}); err != nil {
			t.Fatal(err)
		}
	}
	try("db.test 5432", "203.0.113.7:5432", "")
	try("198.51.100.7 22", "198.51.100.7:22", "")
	try("inside.test 5432", "", "a private address")
	try("10.0.0.5 8000", "", "a private address")
	try("db.test 8000", "", "bind that server to 127.0.0.1")
	try("198.51.100.7 8000", "", "bind that server to 127.0.0.1")
	try("198.51.100.7 53 udp", "", "only TCP is carried")
	set("192.0.2.0/30:7000")
	try("192.0.2.1 7000", "192.0.2.1:7000", "")
	try("198.51.100.7 22", "", "not on the allow-list")
	try("198.51.100.7 8000", "", "not on the allow-list")
	set("@internet", "!192.0.2.0/24")
	try("192.0.2.1 7000", "", "a rule excepts")
	try("db.test 5432", "203.0.113.7:5432", "")
}

// A lookup in the sandbox asks no resolver, so nothing leaves the machine.
func TestAChangeOfRulesDoesNotReachAPoolsNextSandbox(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	spec := sable.Spec{Network: sable.Network{AllowHosts: []string{"a.test", "b.test"}}}
	pool, err := sable.NewPool(t.Context(), native.New(), spec, sable.PoolOptions{Size: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close() //nolint:errcheck // other tests check the clean-up
	for _, narrowed := range []bool{true, false} {
		box, err := sable.Open(t.Context(), pool.Backend(), spec)
		if err != nil {
			t.Fatal(err)
		}
		if narrowed {
			err = box.SetNetwork(t.Context(), sable.NetworkChange{AllowHosts: []string{"a.test"}})
		}
		r, runErr := box.RunScript(t.Context(), sable.Code{Source: "import socket; socket.gethostbyname('b.test')"})
		if err := errors.Join(err, runErr, box.Close()); err != nil || (r.ExitCode != 0) != narrowed {
			t.Errorf("narrowed: %t, and got %+v, %v", narrowed, r, err)
		}
	}
}
