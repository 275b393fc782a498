package egressmsg

import (
	"net/netip"
	"slices"
	"testing"
)

func TestOutward(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1:80": "192.0.2.1:80", "[2001:db8::1]:443": "[2001:db8::1]:443", "[::ffff:192.0.2.1]:80": "192.0.2.1:80", "127.77.0.1:22": "127.77.0.1:22",
		"192.0.2.1:0": "", "127.0.0.1:80": "", "[::1]:80": "", "[::ffff:127.0.0.1]:80": "", "0.0.0.0:80": "", "[::]:80": "",
	} {
		at := netip.MustParseAddrPort(text)
		port := []byte{byte(at.Port() >> 8), byte(at.Port())}
		sockaddr := slices.Concat([]byte{2, 0}, port, at.Addr().AsSlice())
		if at.Addr().Is6() {
			sockaddr = slices.Concat([]byte{10, 0}, port, make([]byte, 4), at.Addr().AsSlice())
		}
		if got, ok := Outward(sockaddr); ok != (want != "") || ok && got.String() != want {
			t.Errorf("%s: got %s, %v", text, got, ok)
		}
		for n := range len(sockaddr) {
			if got, ok := Outward(sockaddr[:n]); ok {
				t.Errorf("%d bytes of %s gave %s", n, text, got)
			}
		}
	}
}
