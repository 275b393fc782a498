// Package testenv lets a test state what it needs from the machine.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// That skips the test unless ok. In CI, which installs all that tests need, it fails instead.
func That(t testing.TB, ok bool, what string) {
	t.Helper()
	switch {
	case ok:
	case os.Getenv("CI") != "":
		t.Fatalf("this test needs %s, which CI must provide", what)
	default:
		t.Skipf("needs %s", what)
	}
}

// SlowReason is why Slow skips a test.
const SlowReason = "left to make test-all"

// Slow leaves the test out of `make test`, which runs go test -short. Call it first in a test
// that takes more than about a second of CPU time, or that waits for several.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip(SlowReason)
	}
}

// Program returns the path of a program that the test needs on the host.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	That(t, err == nil, "the program "+name)
	return path
}

// Main runs a package's tests with a SABLE_HOME of their own and with Sable's
// programs at hand: those beside SABLE_GUEST if it is set, or else fresh builds.
func Main(m *testing.M) {
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M) (int, error) {
	dir, err := os.MkdirTemp("", "sable-test-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if os.Getenv("SABLE_GUEST") == "" {
		build := exec.Command("go", "build", "-o", dir+string(filepath.Separator), "github.com/sable/sable/cmd/...")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			return 0, fmt.Errorf("building Sable's programs: %w\n%s", err, out)
		}
		os.Setenv("SABLE_GUEST", filepath.Join(dir, "sable-guest"))
	}
	os.Setenv("SABLE_HOME", filepath.Join(dir, "home"))
	if os.Getenv("SABLE_TEST_IMAGE") == "" { // no daemon was named for tests, so keep them from the user's own
		os.Setenv("DOCKER_HOST", "unix://"+filepath.Join(dir, "no-daemon"))
	}
	if os.Getenv("SABLE_TEST_KUBE_IMAGE") == "" { // nor from the user's own cluster
		os.Setenv("KUBECONFIG", filepath.Join(dir, "no-cluster"))
	}
	programs = filepath.Dir(os.Getenv("SABLE_GUEST"))
	return m.Run(), nil
}

var programs string

// CLI returns the path of the sable program, in a package that uses Main.
func CLI() string {
	name := "sable"
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return filepath.Join(programs, name)
}
