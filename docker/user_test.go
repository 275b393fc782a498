//go:build linux

package docker

import (
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

// The kernel counts inotify instances and the like by uid, across containers.
func TestEachTenantHasItsOwnUID(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	uidOf := func(tenant string) string {
		r := bash(t, open(t, Options{}, sable.Spec{Tenant: tenant}), `touch a ~/a /tmp/a && [ "$(id -un):$(id -g)" = user:60900 ] && id -u`)
		if r.Status != sable.StatusOK {
			t.Fatalf("%s: %+v", tenant, r)
		}
		return r.Stdout
	}
	if first, other, again := uidOf("acme"), uidOf("other"), uidOf("acme"); first == other || first != again {
		t.Errorf("one tenant has %q and %q, and another %q", first, again, other)
	}
}
