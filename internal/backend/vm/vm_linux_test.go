package vm

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
)

func TestLastLines(t *testing.T) {
	for log, want := range map[string]string{
		"":                  "",
		"one\r\n\r\n two\n": "one | two",
		"why\n[ 1.5] Kernel panic - not syncing: no init\nCall Trace:\n": "why | [ 1.5] Kernel panic - not syncing: no init",
		"why\n[ 2.0] reboot: Restarting system\nthe monitor exits\n":     "why",
		strings.Repeat("x", 449) + "\nlast":                              "last",
	} {
		if got := lastLines(log); got != want {
			t.Errorf("of %q: got %q, want %q", log, got, want)
		}
	}
	if got := lastLines("\x1b[2J" + strings.Repeat("x", 9000)); len(got) > 460 || strings.Contains(got, "\x1b") {
		t.Errorf("got %q", got)
	}
}

func TestMissingKVMIsExplained(t *testing.T) {
	dir := t.TempDir()
	cases := map[string]string{filepath.Join(dir, "absent"): "turn on virtualisation", os.DevNull: "offers no KVM"}
	if closed := filepath.Join(dir, "closed"); os.Geteuid() != 0 && os.WriteFile(closed, nil, 0) == nil {
		cases[closed] = "usermod -aG kvm"
	}
	for device, want := range cases {
		if err := checkKVM(device); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", device, err, want)
		}
	}
}

func TestTheVMHasRoomBesideTheCode(t *testing.T) {
	for disk, want := range map[int64]int64{64 << 20: 128 + 4 + 256 + 64, 1 << 30: 128 + 4 + 256} {
		if got := machineFor(&backend.Plan{Memory: 128 << 20, Disk: disk, CPUs: 0.25}); got.MemoryMiB != want || got.CPUs != 1 {
			t.Errorf("with a disk of %d: got %+v, want %d MiB", disk, got, want)
		}
	}
}

func TestANegativeBootTimeoutIsRefused(t *testing.T) {
	_, err := Start(t.Context(), &backend.Plan{}, &Monitor{BootTimeout: -time.Second, Kernel: t.TempDir(), Emulated: true}, nil)
	if !errors.Is(err, errdefs.ErrInvalid) || !strings.Contains(err.Error(), "BootTimeout") {
		t.Errorf("got %v", err)
	}
}
