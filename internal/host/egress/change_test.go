package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/egress/egresstest"
)

func (r *rig) set(rules ...string) {
	r.t.Helper()
	if err := r.SetRules(rules, func(Effective) error { return nil }); err != nil {
		r.t.Fatal(err)
	}
}

func TestTheInternetIsEveryPublicHostAndPort(t *testing.T) {
	echo := egresstest.ServeTCP(t, egresstest.Echo)
	r := newRig(t, Config{Allow: []string{Internet, "!192.0.2.0/24"}, Pins: []string{"pinned.test:10.0.0.5"}})
	for _, host := range []string{"any.test", public, "2001:db8::1"} {
		if !r.reaches(host, 443) || !r.reaches(host, echo) {
			t.Errorf("%s is refused", host)
		}
	}
	r.seen()
	r.point("excepted.test", "192.0.2.1")
	for host, why := range map[string]string{"intranet": "not a public one", "pinned.test": "private", "192.0.2.1": "excepts", "excepted.test": "excepts"} {
		if r.reaches(host, 443) {
			t.Errorf("%s is reached", host)
		}
		r.wantDenial(host, why)
	}
	if lookups, dials := r.seen(); !slices.Equal(lookups, []string{"excepted.test."}) || dials != nil {
		t.Errorf("looked up %v and dialled %v", lookups, dials)
	}

	r.point("inside.test", "10.0.0.1")
	r.mux.Handle("/away", http.RedirectHandler("http://inside.test/hello", http.StatusFound))
	if resp, body := do(t, r.client(), "GET", "http://api.test/away", ""); resp.StatusCode != http.StatusForbidden || !strings.Contains(body, "a private address") {
		t.Errorf("a redirect gave %s: %s", resp.Status, body)
	}
}

func TestWhatLiesWithinARule(t *testing.T) {
	for most, c := range map[string]struct{ within, beyond string }{
		Internet: {
			"@internet @internet:22 @pypi a.test:22 *.test 203.0.113.7 0.0.0.0/0 ::/0 [2001:db8::1]:22 !10.0.0.0/8",
			"intranet 10.0.0.5 10.0.0.0/8 127.0.0.1:8000 169.254.169.254 100.64.0.0/10 [::1]:22 fd00::/8 ::ffff:10.0.0.1",
		},
		"@internet:443":  {"a.test:443", "@internet a.test a.test:22"},
		"*.a.test":       {"*.a.test *.b.a.test B.a.test.:443", "a.test *.test *.ba.test b.a.test:22 @internet:80 203.0.113.7"},
		"any.a.test":     {"any.a.test:80", "*.a.test *.any.a.test"},
		"@pypi":          {"pypi.org @pypi", "@npm *.pypi.org"},
		"0.0.0.0/0":      {"203.0.113.0/24", "10.0.0.0/8 127.0.0.1 a.test @internet:80 2001:db8::1"},
		"169.254.0.0/16": {"169.254.1.0/24", "169.254.169.254 169.254.0.0/15"},
		"":               {"!192.0.2.1", "a.test 203.0.113.7"},
	} {
		for rule := range strings.FieldsSeq(c.within + " " + c.beyond) {
			got, err := Exceeding([]string{rule}, strings.Fields(most))
			if want := slices.Contains(strings.Fields(c.beyond), rule); err != nil || (got == rule) != want {
				t.Errorf("%s exceeds %q: got %q, %v", rule, most, got, err)
			}
		}
	}
}

func TestACallersRuleOpensNothingThatTheOperatorsDoNot(t *testing.T) {
	r := newRig(t, Config{Most: []string{Internet, "!192.0.2.1"}, Pins: []string{"pinned.test:10.0.0.5"}})
	r.point("inside.test", "10.0.0.1")
	r.set("pinned.test", "inside.test", ownAddr, "192.0.2.1", "api.test")
	for host, why := range map[string]string{"pinned.test": "private", "inside.test": "private", ownAddr: "of the host", "192.0.2.1": "excepts", "other.test": "allow-list"} {
		if r.reaches(host, 80) {
			t.Errorf("%s is reached", host)
		}
		r.wantDenial(host, why)
	}
	if _, dials := r.seen(); dials != nil || !r.reaches("api.test", 80) {
		t.Errorf("dialled %v, or api.test is refused", dials)
	}
}

func TestARefusedChangeChangesNothing(t *testing.T) {
	r := newRig(t, Config{Allow: []string{"api.test"}, Most: []string{"api.test", "other.test"}})
	if err := r.SetRules([]string{"other.test", "more.test"}, nil); !errors.Is(err, errdefs.ErrInvalid) || !strings.Contains(err.Error(), "more.test") {
		t.Errorf("got %v", err)
	}
	if err := r.SetRules([]string{"other.test"}, func(Effective) error { return io.ErrShortWrite }); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("got %v", err)
	}
	if !r.reaches("api.test", 80) || r.reaches("other.test", 80) {
		t.Errorf("decisions: %+v", r.decisions)
	}
}

func TestAChangeCutsOnlyTheConnectionsThatItDenies(t *testing.T) {
	echo := egresstest.ServeTCP(t, egresstest.Echo)
	r := newRig(t, allow(Internet, at("10.0.0.1", echo)))
	r.point("excepted.test", "192.0.2.1")
	r.point("inside.test", "10.0.0.1")
	conns := map[string]net.Conn{}
	for _, host := range []string{"kept.test", "dropped.example", "excepted.test", "inside.test"} {
		conns[host] = r.mustConnect(host, echo)
		send(t, conns[host], "ping\n")
		expect(t, conns[host], "ping\n")
	}
	silent := r.mustConnect("silent.example", 443)
	r.set(at("*.test", echo), "!192.0.2.0/24")
	r.wantDenial("dropped.example", "rules have changed")
	for _, conn := range []net.Conn{conns["dropped.example"], conns["excepted.test"], conns["inside.test"], silent} {
		wantCut(t, conn)
	}
	send(t, conns["kept.test"], "pong\n")
	expect(t, conns["kept.test"], "pong\n")
	if open := r.conns.Load(); open != 1 {
		t.Errorf("%d connections count as open", open)
	}
}

func TestAChangeReachesAConnectionThatIsBeingMade(t *testing.T) {
	r := newRig(t, allow("api.test"))
	r.cfg.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		r.set()
		return r.dial(ctx, address)
	}
	if r.reaches("api.test", 80) {
		t.Error("it is allowed")
	}
	r.wantDenial("api.test", "rules have changed")
}

func TestASecretComesAndGoesWithItsHost(t *testing.T) {
	r := newRig(t, Config{Most: []string{Internet}, Secrets: []string{"KEY@api.test"}}, "KEY=real-value")
	client, placeholder := r.client(), r.Env("/")["KEY"]
	sent := func(host string) string {
		req, _ := http.NewRequest(http.MethodGet, "https://"+host+"/hello", nil)
		req.Header.Set("Authorization", placeholder)
		before := len(r.site.Requests())
		if resp, err := client.Do(req); err == nil {
			readBody(t, resp)
		}
		if got := r.site.Requests(); len(got) > before {
			return got[before].Header.Get("Authorization")
		}
		return ""
	}
	for _, step := range []struct{ rules, toOwn, toOther string }{
		{"", "", ""}, {Internet, "real-value", placeholder}, {"other.test", "", placeholder}, {"api.test", "real-value", ""},
	} {
		r.set(strings.Fields(step.rules)...)
		if own, other, listed := sent("api.test"), sent("other.test"), r.Effective().Secrets; own != step.toOwn || other != step.toOther || (len(listed) == 1) != (own != "") {
			t.Errorf("under %q its host got %q, another got %q, and %v is listed", step.rules, own, other, listed)
		}
	}
}

// A name that the code chooses could lead elsewhere when the proxy looks it up again.
func TestAProxyIsGivenTheJudgedAddressOfAnUnlistedName(t *testing.T) {
	asked := make(chan string, 1)
	proxy := egresstest.ServeTCP(t, func(c *net.TCPConn) {
		var method, to string
		_, _ = fmt.Fscan(c, &method, &to)
		asked <- to
		_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\n\r\n")
		_, _ = io.Copy(io.Discard, c)
	})
	r := newRig(t, allow(Internet, "listed.test"), "HTTPS_PROXY=http://"+at("proxy.test", proxy))
	r.point("unknown.test")
	for _, rules := range [][]string{{Internet, "listed.test"}, {"*.test"}} {
		r.set(rules...)
		for host, want := range map[string]string{"listed.test": "listed.test:443", "any.test": public + ":443"} {
			r.mustConnect(host, 443)
			if got := <-asked; got != want {
				t.Errorf("for %s the proxy is asked for %s", host, got)
			}
		}
		if r.reaches("unknown.test", 443) {
			t.Error("a name that does not resolve is left to the proxy")
		}
		r.wantDenial("unknown.test", "did not resolve")
	}
}
