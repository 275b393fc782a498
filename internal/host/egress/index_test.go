package egress

import (
	"strings"
	"testing"
)

func TestAnIndexMayBePrivateAndNoMore(t *testing.T) {
	for addr, allowed := range map[string]bool{
		"10.0.0.1": true, "127.0.0.1": true, "100.64.0.1": true, "fd12::1": true, ownAddr: true,
		"169.254.169.254": false, "100.100.100.200": false, "fd00:ec2::254": false, "169.254.1.1": false, "64:ff9b::a00:1": false,
	} {
		r := newRig(t, Config{Allow: []string{"api.test", "other.test"}, Private: []string{"api.test", "unlisted.test"}})
		for name, want := range map[string]bool{"api.test": allowed, "other.test": false, "unlisted.test": false} {
			r.point(name, addr)
			if r.reaches(name, 80) != want {
				t.Errorf("%s at %s: want reached to be %t", name, addr, want)
			}
		}
	}
}

func TestOnlyALongSecretOfAnIndexIsMasked(t *testing.T) {
	for secret, masked := range map[string]bool{"test": false, "a-token-of-some-length": true} {
		r := newRig(t, Config{Allow: []string{"api.test"}, Secrets: []string{"KEY@api.test"}, MinMasked: 16}, "KEY="+secret)
		if _, body := do(t, r.client(), "POST", "https://api.test/echo", secret); strings.HasSuffix(body, secret) == masked {
			t.Errorf("with the secret %q the reply is %q", secret, body)
		}
	}
}

func TestAnIndexsLoginOnlyFetches(t *testing.T) {
	r := newRig(t, Config{Allow: []string{"api.test"}, Secrets: []string{"KEY@api.test"}, FetchOnly: true}, "KEY="+value)
	for method, swapped := range map[string]bool{"GET": true, "HEAD": true, "PUT": false, "POST": false, "DELETE": false, "put": false} {
		do(t, r.client(), method, "https://api.test/echo", "", "Authorization", r.Env("/sable")["KEY"])
		if got := r.lastHeader("Authorization"); (got == value) != swapped {
			t.Errorf("with %s the index got %q", method, got)
		}
	}
}
