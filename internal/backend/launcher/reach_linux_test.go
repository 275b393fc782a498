package launcher

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/mounts"
)

func TestAPartOfTheWallIsOutOfEveryWritableMount(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	if err := os.MkdirAll(dir+"/modules/release", 0o755); err != nil {
		t.Fatal(err)
	}
	for host, refused := range map[string]bool{"": true, "/modules": true, "/modules/release": true, "/other": false} {
		for _, writable := range []bool{true, false} {
			var m mounts.Mount
			m.Host, m.Writable = dir+host, writable
			err := CheckOutOfReach(dir+"/modules", &backend.Plan{Mounts: []mounts.Mount{m}})
			if (err != nil) != (refused && writable) {
				t.Errorf("a mount of %q, writable %v: %v", host, writable, err)
			}
		}
	}
}
