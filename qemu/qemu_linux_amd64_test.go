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
	"github.com/sable/sable/internal/backend/vm/vmtest"
	"github.com/sable/sable/internal/testing/conformance"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
	"github.com/sable/sable/qemu"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var emulated = os.Getenv("SABLE_TEST_KVM") == ""

func with(kernel string, bootTimeout time.Duration) sable.Backend {
	return qemu.New(qemu.Options{Kernel: kernel, BootTimeout: bootTimeout, UnsafeEmulation: emulated})
}

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Target{Backend: with(vmtest.Kernel(t), vmtest.Patience), Image: vmtest.Image(t), Only: conformance.Engine})
}

func TestConformanceAsRoot(t *testing.T) {
	conformance.Run(t, conformance.Target{Backend: with(vmtest.Kernel(t), vmtest.Patience), Image: vmtest.Image(t), Root: true, Only: conformance.RootCore})
}

func TestBuildsAsNativeDoes(t *testing.T) {
	kernel, image := vmtest.Kernel(t), vmtest.Image(t)
	if os.Geteuid() != 0 || image == "host" {
		t.Skip("needs a stored image, and root for native's users")
	}
	conformance.BuildsAs(t, conformance.Target{Backend: with(kernel, vmtest.Patience), Image: image}, native.New())
}

func TestMonitor(t *testing.T) {
	target := vmtest.Target{New: with, Program: "qemu-system-x86", Flags: []string{"--backend", "qemu"}}
	if emulated {
		target.Flags = append(target.Flags, "--unsafe-emulation")
	}
	vmtest.Run(t, target)
}

const program = "qemu-system-x86_64"

// replaceQEMU leaves a program with that content alone on the PATH.
func replaceQEMU(t *testing.T, content string) {
	t.Helper()
	dir := t.TempDir()
	if err := errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755), os.WriteFile(filepath.Join(dir, program), []byte(content), 0o755)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
}

// The VM's kernel is told to panic where it would kill code that is out of memory.
func TestAPanicAfterBootIsExplained(t *testing.T) {
	kernel, image := vmtest.Kernel(t), vmtest.Image(t)
	installed, err := exec.LookPath(program)
	if err != nil || !strings.HasPrefix(installed, "/usr/") {
		t.Skip("needs a QEMU in /usr, where a script in its place can see it")
	}
	replaceQEMU(t, `#!/bin/sh
		for arg; do
			shift
			case $arg in console=*) arg="sysctl.vm.panic_on_oom=2 $arg"; esac
			set -- "$@" "$arg"
		done
		exec `+installed+` "$@"`)
	sandbox, err := sable.Open(t.Context(), with(kernel, vmtest.Patience), sable.Spec{Image: image, Limits: sable.Limits{Memory: 64 << 20, Timeout: vmtest.Patience}})
	if err != nil {
		t.Fatal(err)
	}
	defer sandbox.Close()
	_, err = sandbox.Exec(t.Context(), sable.Command{Argv: []string{"dd", "if=/dev/zero", "of=/dev/null", "bs=128M", "count=1"}})
	if !errors.Is(err, sable.ErrLost) || !strings.Contains(err.Error(), "Kernel panic - not syncing: Out of memory") {
		t.Errorf("got %v", err)
	}
}

func TestABadQEMUIsExplained(t *testing.T) {
	kernel, image := vmtest.Kernel(t), vmtest.Image(t)
	for content, want := range map[string]string{
		"#!/bin/sh\necho no such machine >&2; exit 1": "console ends with: no such machine",
		"not a program": "cannot start the VM's monitor",
	} {
		replaceQEMU(t, content)
		if _, err := sable.Open(t.Context(), with(kernel, 0), sable.Spec{Image: image}); !errors.Is(err, sable.ErrUnavailable) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
