package qemu_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/conformance"
	"github.com/sable/sable/internal/testneed"
	"github.com/sable/sable/internal/vm/vmtest"
	"github.com/sable/sable/qemu"
)

func TestMain(m *testing.M) { testneed.Main(m) }

var emulated = os.Getenv("SABLE_TEST_KVM") == ""

func with(kernel string, bootTimeout time.Duration) sable.Backend {
	return qemu.New(qemu.Options{Kernel: kernel, BootTimeout: bootTimeout, UnsafeEmulation: emulated})
}

func backend(t *testing.T) sable.Backend { return with(vmtest.Kernel(t), vmtest.Patience) }

func TestConformance(t *testing.T) { conformance.Run(t, conformance.Target{Backend: backend(t)}) }

// Only the root disk differs from the host image's run.
func TestConformanceOnAnImage(t *testing.T) {
	target := conformance.Target{Backend: backend(t), Image: "sable-test", Only: []string{"scripts/one_shot", "containment/only_scratch_is_writable"}}
	if os.Geteuid() != 0 {
		t.Skip("only root can build the image")
	}
	out, err := exec.Command("sh", "-ec", `tarball=$(../rigs/image); "$0" image import "$tarball" "$1"`, testneed.CLI(), target.Image).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	conformance.Run(t, target)
}

func TestMonitor(t *testing.T) {
	target := vmtest.Target{New: with, Program: "qemu-system-x86", Flags: []string{"--backend", "qemu"}}
	if emulated {
		target.Flags = append(target.Flags, "--unsafe-emulation")
	}
	vmtest.Run(t, target)
}

func TestABadQEMUIsExplained(t *testing.T) {
	kernel, dir := vmtest.Kernel(t), t.TempDir()
	if err := errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	for program, want := range map[string]string{
		"#!/bin/sh\necho no such machine >&2; exit 1": "console ends with: no such machine",
		"not a program": "cannot start the VM's monitor",
	} {
		if err := os.WriteFile(filepath.Join(dir, "qemu-system-x86_64"), []byte(program), 0o755); err != nil {
			t.Fatal(err)
		}
		if _, err := sable.Open(t.Context(), with(kernel, 0), sable.Spec{}); !errors.Is(err, sable.ErrUnavailable) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
