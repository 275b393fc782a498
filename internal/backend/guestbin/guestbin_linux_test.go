package guestbin

import (
	"bytes"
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

func TestContentOutlivesAnUpgradeButAFailureIsNotKept(t *testing.T) {
	t.Cleanup(func() { clear(kept.byArch) })
	guest := filepath.Join(t.TempDir(), name)
	t.Setenv("SABLE_GUEST", guest)
	if _, err := Content("amd64"); err == nil {
		t.Fatal("a missing guest was read")
	}
	first := make([]byte, 4096)
	copy(first, "\x7fELF\x02\x01")
	first[18] = 62 // x86-64
	for _, onDisk := range [][]byte{first, append(bytes.Clone(first), "upgraded"...)} {
		if err := os.WriteFile(guest, onDisk, 0o755); err != nil {
			t.Fatal(err)
		}
		if got, err := Content("amd64"); err != nil || !bytes.Equal(got, first) {
			t.Errorf("got %d bytes, %v", len(got), err)
		}
	}
}
