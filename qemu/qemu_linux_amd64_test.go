package qemu_test

import (
	"errors"
	"os"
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

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Target{Backend: with(vmtest.Kernel(t), vmtest.Patience), Image: vmtest.Image(t)})
}

func TestMonitor(t *testing.T) {
	target := vmtest.Target{New: with, Program: "qemu-system-x86", Flags: []string{"--backend", "qemu"}}
	if emulated {
		target.Flags = append(target.Flags, "--unsafe-emulation")
	}
	vmtest.Run(t, target)
}

func TestABadQEMUIsExplained(t *testing.T) {
	kernel, image, dir := vmtest.Kernel(t), vmtest.Image(t), t.TempDir()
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
		if _, err := sable.Open(t.Context(), with(kernel, 0), sable.Spec{Image: image}); !errors.Is(err, sable.ErrUnavailable) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
