package portproxy

import (
	"net"
	"testing"
)

func TestAProxyHoldsBothAddressesOfLocalhost(t *testing.T) {
	squatter, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("needs IPv6 on loopback")
	}
	defer squatter.Close()
	_, taken, _ := net.SplitHostPort(squatter.Addr().String())
	if l, err := Listen("127.0.0.1:" + taken); err == nil {
		l.Close()
		t.Error("it listens on a port that another has on ::1")
	}

	l, err := Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	_, port, _ := net.SplitHostPort(l.Addr().String())
	for _, host := range []string{"127.0.0.1", "::1"} {
		client, err := net.Dial("tcp", net.JoinHostPort(host, port))
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		conn, err := l.Accept()
		if err != nil || conn.RemoteAddr().String() != client.LocalAddr().String() {
			t.Fatalf("on %s: got %v, %v", host, conn, err)
		}
		conn.Close()
	}
}
