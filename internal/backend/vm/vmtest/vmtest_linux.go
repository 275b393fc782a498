// Package vmtest holds the tests that every monitor must pass, beside the conformance suite.
package vmtest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

// Patience is for a boot, or a call, on a busy machine that is itself emulated.
const Patience = 10 * time.Minute

// Kernel returns the path of the one to test with.
func Kernel(t *testing.T) string {
	t.Helper()
	path := os.Getenv("SABLE_TEST_KERNEL")
	if path == "" {
		t.Skip("`make test-vm` runs the tests that boot a VM")
	}
	return path
}

var imported = sync.OnceValue(func() error {
	if out, err := exec.Command(testenv.CLI(), "image", "import", os.Getenv("SABLE_TEST_ROOT"), "sable-test").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
})

// Image returns the name of the one to test with. A root tarball makes a smaller disk than most machines' /usr.
func Image(t *testing.T) string {
	t.Helper()
	if os.Getenv("SABLE_TEST_ROOT") == "" {
		return "host"
	}
	if err := imported(); err != nil {
		t.Fatal(err)
	}
	return "sable-test"
}

// Target is a monitor under test.
type Target struct {
	New func(kernel string, bootTimeout time.Duration) sable.Backend
	// Program is the name of the monitor's process, as the kernel cuts it.
	Program string
	// Flags choose it on the command line.
	Flags []string
}

// Run runs every case.
func Run(t *testing.T, target Target) {
	kernel, image := Kernel(t), Image(t)
	for name, run := range map[string]func(*check){
		"hang_at_boot":             hangAtBoot,
		"panic_at_boot":            panicAtBoot,
		"missing_drivers":          missingDrivers,
		"confined_until_killed":    confinedUntilKilled,
		"frozen_monitor":           frozenMonitor,
		"no_namespaces_is_weak":    noNamespacesIsWeak,
		"python_environment":       pythonEnvironment,
		"doctor_proves_the_guards": doctorProvesTheGuards,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(&check{t, target, kernel, image})
		})
	}
}

type check struct {
	*testing.T
	Target
	kernel, image string
}

func (c *check) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *check) open(spec sable.Spec) *sable.Sandbox {
	c.Helper()
	spec.Image, spec.Limits.Timeout = cmp.Or(spec.Image, c.image), Patience
	sandbox, err := sable.Open(c.Context(), c.New(c.kernel, Patience), spec)
	c.must(err)
	c.Cleanup(func() { c.must(sandbox.Close()) })
	return sandbox
}

func (c *check) shell(sandbox *sable.Sandbox, line string) string {
	c.Helper()
	r, err := sandbox.Exec(c.Context(), sable.Command{Argv: []string{"sh", "-c", line}})
	c.must(err)
	return r.Stdout + r.Stderr
}

func (c *check) wantError(err, class error, parts ...string) {
	c.Helper()
	for _, part := range parts {
		if !errors.Is(err, class) || !strings.Contains(err.Error(), part) {
			c.Errorf("got %v, want %q with %q", err, class, part)
		}
	}
}
