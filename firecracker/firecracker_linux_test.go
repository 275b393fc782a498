package firecracker_test

import (
	"os/exec"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/firecracker"
	"github.com/sable/sable/internal/backend/vm/vmtest"
	"github.com/sable/sable/internal/testing/conformance"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func with(kernel string, bootTimeout time.Duration) sable.Backend {
	return firecracker.New(firecracker.Options{Kernel: kernel, BootTimeout: bootTimeout})
}

// No distribution packages Firecracker, so CI is not held to provide it.
func needFirecracker(t *testing.T) {
	if _, err := exec.LookPath("firecracker"); err != nil {
		t.Skip("needs firecracker on the PATH")
	}
}

func TestConformance(t *testing.T) {
	needFirecracker(t)
	conformance.Run(t, conformance.Target{Backend: with(vmtest.Kernel(t), vmtest.Patience), Image: vmtest.Image(t)})
}

func TestConformanceAsRoot(t *testing.T) {
	needFirecracker(t)
	conformance.Run(t, conformance.Target{Backend: with(vmtest.Kernel(t), vmtest.Patience), Image: vmtest.Image(t), Root: true, Only: conformance.RootCore})
}

func TestMonitor(t *testing.T) {
	needFirecracker(t)
	vmtest.Run(t, vmtest.Target{New: with, Program: "firecracker", Flags: []string{"--backend", "firecracker"}})
}
