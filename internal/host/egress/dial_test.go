package egress

import (
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

// CVE-2025-66479.
func TestNoRulesDenyEverything(t *testing.T) {
	r := newRig(t, Config{})
	if _, reply := r.ask(egressmsg.Request{Op: egressmsg.OpLookup, Host: "api.test"}); reply.OK {
		t.Error("the lookup is allowed")
	}
	r.wantDenial("api.test", "no network access")
	if r.reaches(public, 443) {
		t.Error("the address is allowed")
	}
	r.wantDenial(public, "no network access")
	if resp, body := do(t, r.client(), "GET", "http://api.test/hello", ""); resp.StatusCode != http.StatusForbidden || !strings.Contains(body, "api.test, port 80") {
		t.Errorf("the proxy answered %s: %s", resp.Status, body)
	}
	if lookups, dials := r.seen(); lookups != nil || dials != nil {
		t.Errorf("looked up %v and dialled %v", lookups, dials)
	}
}

func TestNoRulesReadNothingFromTheHost(t *testing.T) {
	g, err := New(Config{Getenv: func(name string) string {
		t.Errorf("read $%s", name)
		return ""
	}})
	if err != nil {
		t.Fatal(err)
	}
	if g.Guest().CA != "" || g.Env("/sable")["SSL_CERT_FILE"] != "" {
		t.Error("a CA was made")
	}
}

// CVE-2024-29018.
func TestADeniedNameIsNeverLookedUp(t *testing.T) {
	r := newRig(t, allow("api.test"))
	if r.reaches("data.evil.test", 443) || r.reaches("api.test", 22) {
		t.Error("a connection is allowed")
	}
	r.wantDenial("api.test", "only on ports 80, 443")
	if r.reaches("\x1b[2Japi.test", 443) {
		t.Error("a malformed name is allowed")
	}
	r.wantDenial(`\x1b[2Japi.test`, "not a valid host")
	if lookups, _ := r.seen(); lookups != nil {
		t.Errorf("looked up %v", lookups)
	}
}

func TestTheJudgedAddressIsTheOneDialled(t *testing.T) {
	r := newRig(t, allow("api.test"))
	r.point("api.test", "10.0.0.1", "203.0.113.99", public)
	if !r.reaches("API.test.", 443) {
		t.Fatal("refused")
	}
	lookups, dials := r.seen()
	slices.Sort(dials)
	if !slices.Equal(lookups, []string{"api.test."}) || !slices.Equal(dials, []string{public + ":443", "203.0.113.99:443"}) {
		t.Errorf("looked up %v and dialled %v", lookups, dials)
	}
	r.point("api.test", "10.0.0.1")
	if r.reaches("api.test", 443) {
		t.Error("the name is still allowed after it moved to a private address")
	}
}

func TestGuardedRanges(t *testing.T) {
	for kind, addrs := range map[string][]string{
		"loopback":            {"127.0.0.1", "127.255.255.254", "::1", "::ffff:127.0.0.1"},
		"unspecified":         {"0.0.0.0", "0.1.2.3", "::"},
		"private":             {"10.0.0.1", "172.16.0.1", "172.31.255.255", "192.168.1.1", "fd12::1", "::ffff:10.0.0.1"},
		"link-local":          {"169.254.1.1", "fe80::1", "fe80::1%eth0"},
		"metadata":            {"169.254.169.254", "100.100.100.200", "168.63.129.16", "fd00:ec2::254"},
		"carrier-NAT":         {"100.64.0.1", "100.127.255.255"},
		"NAT64":               {"64:ff9b::a00:1", "64:ff9b:1::1"},
		"IPv4-in-IPv6":        {"::10.0.0.1", "2002:a00:1::", "2001::1", "::ffff:0:a00:1"},
		"multicast":           {"224.0.0.1", "ff02::1"},
		"reserved":            {"255.255.255.255", "198.18.0.1", "100::1"},
		"address of the host": {ownAddr},
	} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t, allow("api.test", "0.0.0.0/0", "::/0", Internet))
			for _, addr := range addrs {
				plain := netip.MustParseAddr(addr).Unmap().WithZone("").String()
				r.point("api.test", addr)
				for _, host := range []string{"api.test", plain} {
					if r.reaches(host, 80) {
						t.Errorf("%s is reached as %s", addr, host)
					}
					r.wantDenial(host, kind)
				}
				if _, dials := r.seen(); dials != nil {
					t.Errorf("dialled %v", dials)
				}
				named := newRig(t, allow("api.test", plain))
				named.point("api.test", addr)
				if !named.reaches("api.test", 80) {
					t.Errorf("%s is refused though a rule names it", addr)
				}
			}
		})
	}
}

func TestNeighboursOfGuardedRangesAreOpen(t *testing.T) {
	r := newRig(t, allow("0.0.0.0/0", "::/0"))
	for _, addr := range []string{"9.255.255.255", "11.0.0.0", "172.15.255.255", "172.32.0.0", "100.63.255.255", "100.128.0.0", "2001:db8::1"} {
		if !r.reaches(addr, 80) {
			t.Errorf("%s is refused", addr)
		}
	}
}

func TestARangeOpensNeitherANarrowerGuardNorAnotherPort(t *testing.T) {
	r := newRig(t, allow("169.254.0.0/16:80", "api.test"))
	r.point("api.test", "169.254.1.1")
	if !r.reaches("api.test", 80) || r.reaches("api.test", 443) || r.reaches("169.254.169.254", 80) {
		t.Errorf("decisions: %+v", r.decisions)
	}
}

func TestAPinVouchesForAnAddressButAllowsNothing(t *testing.T) {
	r := newRig(t, Config{Allow: []string{"api.test"}, Pins: []string{"API.test=10.0.0.5", "other.test:10.0.0.6"}})
	if !r.reaches("api.test", 80) || r.reaches("other.test", 80) || r.reaches("10.0.0.5", 80) {
		t.Errorf("decisions: %+v", r.decisions)
	}
	if lookups, dials := r.seen(); lookups != nil || !slices.Equal(dials, []string{"10.0.0.5:80"}) {
		t.Errorf("looked up %v and dialled %v", lookups, dials)
	}
}

func TestAnUnreachableHostIsNotADenial(t *testing.T) {
	r := newRig(t, allow("*.test"))
	r.point("gone.test")
	r.point("down.test", "203.0.113.99")
	for host, want := range map[string]string{"gone.test": "did not resolve", "down.test": "refused the connection"} {
		if resp, body := do(t, r.client(), "GET", "http://"+host, ""); resp.StatusCode != http.StatusBadGateway || !strings.Contains(body, want) {
			t.Errorf("%s: %s: %s", host, resp.Status, body)
		}
	}
}

func TestWhatCannotBeRecordedIsNotDialled(t *testing.T) {
	r := newRig(t, Config{Allow: []string{"api.test"}, Record: func(Decision) error { return errors.New("disk full") }})
	if r.reaches("api.test", 80) {
		t.Error("allowed")
	}
	if _, dials := r.seen(); dials != nil {
		t.Errorf("dialled %v", dials)
	}
}
