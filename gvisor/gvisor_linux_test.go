package gvisor_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/gvisor"
	"github.com/sable/sable/internal/testing/conformance"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestConformance(t *testing.T) {
	testenv.Program(t, "runsc")
	conformance.Run(t, conformance.Target{Backend: gvisor.New()})
}

func TestConformanceAsRoot(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "runsc")
	only := append([]string{"limits/memory", "limits/pids", "mounts/read_only_and_writable", "mounts/hidden_files", "mounts/files_of_another_group_can_be_changed"}, conformance.RootCore...)
	conformance.Run(t, conformance.Target{Backend: gvisor.New(), Image: conformance.StoredImage(t), Root: true, Only: only})
}

func TestBuildsAsNativeDoes(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "runsc")
	if os.Geteuid() != 0 {
		t.Skip("only root is sure to have ids for a sandbox's users")
	}
	conformance.BuildsAs(t, conformance.Target{Backend: gvisor.New(), Image: conformance.StoredImage(t)}, native.New())
}

func TestConformanceOfAPool(t *testing.T) {
	testenv.Program(t, "runsc")
	conformance.Run(t, conformance.Target{Backend: gvisor.New(), Pool: &sable.PoolOptions{Size: 1}, Only: []string{"scripts/one_shot", "scripts/output_and_an_error"}})
}

// Only the root file system differs from the host image's run.
func TestConformanceOnAnImage(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "runsc")
	if os.Geteuid() != 0 {
		t.Skip("only root can build the image")
	}
	testenv.Program(t, "mmdebstrap")
	const image = "sable-test"
	out, err := exec.Command("sh", "-ec", `tarball=$(../rigs/image); "$0" image import "$tarball" "$1"`, testenv.CLI(), image).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	conformance.Run(t, conformance.Target{Backend: gvisor.New(), Image: image, Only: []string{
		"containment", "mounts/read_only_and_writable", "mounts/hidden_files", "scripts/main_arguments_stdin_and_exit",
		"libraries/csv_in_and_chart_out", "clients/curl without the proxy",
	}})
}

func run(t *testing.T, backend sable.Backend, spec sable.Spec, code sable.Code) *sable.Result {
	t.Helper()
	testenv.Program(t, "runsc")
	spec.Limits.Timeout = 5 * time.Minute
	r, err := sable.Run(t.Context(), backend, spec, code)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestAutoRisesToGVisor(t *testing.T) {
	// gVisor has neither file.
	code := sable.Code{Language: sable.Bash, Source: "[ -e /proc/self/sched ] || [ -e /proc/self/wchan ] && echo linux; id -un"}
	auto := sable.Auto(native.New(), gvisor.New())
	if r := run(t, auto, sable.Spec{}, code); r.Isolation.Backend != "native" || r.Stdout != "linux\nuser\n" {
		t.Errorf("with no floor: %+v", r)
	}
	if r := run(t, auto, sable.Spec{Isolation: sable.LevelUserKernel}, code); r.Isolation.Backend != "gvisor" || r.Stdout != "user\n" {
		t.Errorf("with a floor: %+v", r)
	}
}

// The watchdog does not see what pipes hold, since that is gVisor's own memory.
func TestTheCeilingIsOutOfMemory(t *testing.T) {
	testenv.Slow(t)
	spec := sable.Spec{Strict: true, Limits: sable.Limits{Memory: 64 << 20}}
	testenv.Program(t, "runsc")
	if _, err := sable.Run(t.Context(), gvisor.New(), spec, sable.Code{Language: sable.Bash}); errors.Is(err, sable.ErrUnavailable) {
		t.Skipf("needs a memory cgroup: %v", err)
	}
	const source = `
import fcntl, os, time
for _ in range(8):  # at most 800 MiB
    if os.fork() == 0:
        for _ in range(100):
            _, w = os.pipe()
            fcntl.fcntl(w, fcntl.F_SETPIPE_SZ, 1 << 20)
            os.write(w, b"x" * (1 << 20))
        time.sleep(200)
os.wait()
`
	if r := run(t, gvisor.New(), spec, sable.Code{Source: source}); r.Status != sable.StatusOutOfMemory || r.ExitCode != 137 || !r.SandboxLost {
		t.Errorf("got %+v", r)
	}
}

func TestTheGuestsOwnFilesAreClosed(t *testing.T) {
	const line = `ls /sable/.guest/ || chmod 755 /sable/.guest || chmod 755 /sable || chmod 777 /dev || touch /dev/net/x || stat -c %U /workspace`
	if r := run(t, gvisor.New(), sable.Spec{}, sable.Code{Language: sable.Bash, Source: line}); r.Stdout != "user\n" {
		t.Errorf("got %+v", r)
	}
}

// Modes do not stop root, and an empty /tmp must not be left in gVisor's own memory.
func TestTheGuestsOwnFilesAreClosedToRoot(t *testing.T) {
	const line = `cd /sable/.guest && ls -A; for change in "mkdir x" "mkdir ../x" "mkdir /dev/x" "rm /dev/null" "rmdir /dev/pts"; do
		$change 2>/dev/null && echo $change; done; echo > /dev/null && stat -c %d / /tmp | uniq | wc -l`
	if r := run(t, gvisor.New(), sable.Spec{WritableRoot: true, User: "root"}, sable.Code{Language: sable.Bash, Source: line}); r.Stdout != "1\n" {
		t.Errorf("got %+v", r)
	}
}

// Older releases let the code open the guest's descriptors. None may lead to its program or its stream.
func TestRootReachesNeitherProgramNorStreamByTheGuestsDescriptors(t *testing.T) {
	const line = `for f in /proc/1/fd/*; do
			for p in $f/{.,..,.guest,../.guest}/sable-guest; do [ -e $p ] && echo $p; done
			[ -S $f ] && { chmod 666 $f; (: <> $f) && echo $f; }
		done
		for f in /proc/1/exe /proc/1/task/*/mem; do (: < $f) && echo $f; done; echo done`
	if r := run(t, gvisor.New(), sable.Spec{WritableRoot: true, User: "root"}, sable.Code{Language: sable.Bash, Source: line}); r.Stdout != "done\n" {
		t.Errorf("got %+v", r)
	}
}

func TestRunscsOwnErrorIsShown(t *testing.T) {
	testenv.Program(t, "runsc")
	runsc, _ := exec.LookPath("runsc")
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "runsc"), []byte("#!/bin/sh\nexec "+runsc+" --platform=none \"$@\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	_, err := sable.Open(t.Context(), gvisor.New(), sable.Spec{})
	if !errors.Is(err, sable.ErrUnavailable) || !strings.Contains(err.Error(), "platform") || strings.Contains(err.Error(), "membarrier") {
		t.Errorf("got %v", err)
	}
}

func TestABadRunscIsExplained(t *testing.T) {
	dir := t.TempDir()
	failing, err := os.ReadFile("/usr/bin/false")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	open := func(spec sable.Spec, class error, want string) {
		t.Helper()
		if _, err := sable.Open(t.Context(), gvisor.New(), spec); !errors.Is(err, class) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	open(sable.Spec{}, sable.ErrUnavailable, "install gVisor")
	if err := os.WriteFile(filepath.Join(dir, "runsc"), failing, 0o755); err != nil {
		t.Fatal(err)
	}
	open(sable.Spec{}, sable.ErrUnavailable, "--network=none do true")
	open(sable.Spec{Workspace: dir}, sable.ErrInvalid, "could replace it")
}

// An old release has a library preloaded, and the sanitizer wants to come first.
func TestAddressSanitizerRuns(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	testenv.Program(t, "gcc")
	const source = `echo 'int main(int n, char **v) { volatile char a[1] = {0}; return a[n - 1]; }' > a.c
		gcc -fsanitize=address a.c && ./a.out && ls a.c && ASAN_OPTIONS=symbolize=0 ./a.out over 2>&1 | grep -om1 stack-buffer-overflow`
	r := run(t, gvisor.New(), sable.Spec{}, sable.Code{Language: sable.Bash, Source: source})
	if r.Stdout != "a.c\nstack-buffer-overflow\n" {
		t.Errorf("got %+v", r)
	}
}
