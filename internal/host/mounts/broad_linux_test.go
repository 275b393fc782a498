package mounts

import (
	"testing"

	"github.com/sable/sable/internal/base/statedir"
)

// Root's sandboxes all get their /etc from there.
func TestRootsSharedStateIsTooBroadToMount(t *testing.T) {
	for host, refused := range map[string]bool{statedir.RootRuntime: true, statedir.RootRuntime + "/copy": true, statedir.RootRuntime + "-data": false} {
		if what := tooBroad(host, ""); (what != "") != refused {
			t.Errorf("%s exposes %q", host, what)
		}
	}
}
