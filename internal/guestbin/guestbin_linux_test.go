package guestbin

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Sable protects only files that exist, so a name that it would prefer must not be free for a sandbox to take.
func TestNoOtherNameStandsInForThisMachinesGuest(t *testing.T) {
	guest := filepath.Join(t.TempDir(), name)
	t.Setenv("SABLE_GUEST", guest)
	if err := os.WriteFile(guest+"-"+runtime.GOARCH, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(runtime.GOARCH); err == nil || !strings.Contains(err.Error(), "does not exist") {
		t.Errorf("got %v", err)
	}
}
