package native_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

// forks is a pool, with the spec that its sandboxes have.
type forks struct {
	*sable.Pool
	t        *testing.T
	spec     sable.Spec
	progress *bytes.Buffer
}

// newForks preloads a module with the given source from a read-only mount, and then more.
func newForks(t *testing.T, spec sable.Spec, options sable.PoolOptions, source string) *forks {
	t.Helper()
	// A change of date outdates what was preloaded, so a test must not run across one.
	if left := time.Until(time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)); left < time.Minute {
		time.Sleep(left)
	}
	dir, name := t.TempDir(), "early_"+t.Name()
	if err := errors.Join(os.Chmod(dir, 0o755), os.WriteFile(filepath.Join(dir, name+".py"), []byte(source), 0o644)); err != nil {
		t.Fatal(err)
	}
	f := &forks{t: t, progress: new(bytes.Buffer)}
	spec.Mounts, spec.Env = append(spec.Mounts, sable.Mount{Host: dir, Guest: "/modules"}), map[string]string{"PYTHONPATH": "/modules"}
	spec.Progress, spec.Limits.Timeout, options.Preload = f.progress, 4*time.Minute, append(options.Preload, name)
	pool, err := sable.NewPool(t.Context(), native.New(), spec, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := pool.Close(); err != nil {
			t.Error(err)
		}
	})
	f.Pool, f.spec = pool, spec
	return f
}

// run returns what the source prints in a fresh sandbox, in which the module is known as early.
func (f *forks) run(source string) string {
	f.t.Helper()
	r, err := sable.Run(f.t.Context(), f.Backend(), f.spec, sable.Code{Source: "import os, early_" + f.t.Name() + " as early\n" + source})
	if err != nil || r.Status != sable.StatusOK {
		f.t.Fatalf("%+v, %v", r, err)
	}
	return r.Stdout
}

// stamp is the random bytes that the kernel gives a program at its start (AT_RANDOM), which forks share
// and new Pythons do not. An address would not do: some machines do not randomise those.
const stamp = "import ctypes; auxv = ctypes.CDLL(None).getauxval; auxv.restype = ctypes.c_void_p; " +
	"stamp = ctypes.string_at(auxv(25), 16).hex(); seen = []"

// forking reports whether two sandboxes share one import of stamp.
func (f *forks) forking() bool {
	first := f.run("print(early.stamp)")
	return first == f.run("print(early.stamp)")
}

func TestForksShareTheImportAndNothingAfterIt(t *testing.T) {
	t.Parallel()
	f := newForks(t, sable.Spec{}, sable.PoolOptions{}, stamp)
	const source = "print(early.stamp, early.seen, os.listdir('/tmp')); early.seen.append(1); open('/tmp/a', 'w')"
	if first, second := f.run(source), f.run(source); first != second || !strings.HasSuffix(first, " [] []\n") {
		t.Errorf("got %q, then %q", first, second)
	}
}

func TestNoForkImportsInEachSandbox(t *testing.T) {
	t.Parallel()
	f := newForks(t, sable.Spec{}, sable.PoolOptions{Size: 1, NoFork: true}, stamp)
	if f.forking() {
		t.Error("two sandboxes shared one import")
	}
}

func TestWhatForksWouldShareStopsTheForking(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for want, source := range map[string]string{
		"keeps a file open": "\nkept = open('/dev/zero')",
		"started a thread":  "\nc = ctypes.CDLL(None); c.pthread_create((ctypes.c_ulong * 1)(), None, c.pause, None)",
		"started a process": "\nimport os; os.posix_spawn('/bin/sleep', ['sleep', '900'], {})",
		"shared memory":     "\nimport mmap; kept = mmap.mmap(-1, 4096, prot=mmap.PROT_READ)",
	} {
		f := newForks(t, sable.Spec{}, sable.PoolOptions{Size: 1}, stamp+source)
		if !strings.Contains(f.progress.String(), want) || f.forking() {
			t.Errorf("a module that has %s was forked; progress: %q", want, f.progress)
		}
	}
}

func TestTheZygoteIsConfined(t *testing.T) {
	t.Parallel()
	workspace, canary := t.TempDir(), filepath.Join(t.TempDir(), "canary")
	if err := errors.Join(os.WriteFile(filepath.Join(workspace, "written"), nil, 0o644), os.WriteFile(canary, nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	f := newForks(t, sable.Spec{Workspace: workspace}, sable.PoolOptions{}, `
import ctypes, posix as os  # what it learns through the os module would be checked in each sandbox
saw = (os.listdir("/workspace"), sorted(os.listdir("/sable")), os.access("`+canary+`", os.F_OK), os.access("/proc/1/root/usr", os.F_OK),
    os.access("/modules", os.W_OK), ctypes.CDLL(None).umount2(b"/sable", 2), open("/proc/net/dev").read().count(":"))`)
	if got, want := f.run("print(*early.saw, os.listdir('.'))"), "[] ['lib', 'limits'] False False False -1 1 ['written']\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAForkGivesWayToAPythonInTheWorkspace(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"/workspace", "."} {
		spec := sable.Spec{Workspace: t.TempDir(), Env: map[string]string{"PATH": folder + ":/usr/bin:/bin"}}
		if err := os.WriteFile(filepath.Join(spec.Workspace, "python3"), []byte("#!/bin/sh\necho own"), 0o755); err != nil {
			t.Fatal(err)
		}
		pool, err := sable.NewPool(t.Context(), native.New(), spec, sable.PoolOptions{})
		if err != nil {
			t.Fatal(err)
		}
		r, err := sable.Run(t.Context(), pool.Backend(), spec, sable.Code{Source: "print('forked')"})
		if err := errors.Join(err, pool.Close()); err != nil || r.Stdout != "own\n" {
			t.Errorf("%s: got %+v, %v", folder, r, err)
		}
	}
}

// A fork hook of the module's stands in for a zygote that has gone wrong.
func TestTheHostRefusesAForkThatKeepsADescriptor(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	source := "import os, posix; posix.register_at_fork(after_in_child=lambda: os.dup2(2, 50))"
	if err := errors.Join(os.Chmod(dir, 0o755), os.WriteFile(filepath.Join(dir, "leaky.py"), []byte(source), 0o644)); err != nil {
		t.Fatal(err)
	}
	spec := sable.Spec{Mounts: []sable.Mount{{Host: dir, Guest: "/modules"}}, Env: map[string]string{"PYTHONPATH": "/modules"}}
	progress := new(bytes.Buffer)
	spec.Progress = progress
	_, err := sable.NewPool(t.Context(), native.New(), spec, sable.PoolOptions{Preload: []string{"leaky"}})
	if !errors.Is(err, sable.ErrUnavailable) || !strings.Contains(err.Error(), "not confined") {
		t.Errorf("got %v, after %q", err, progress)
	}
}

// pythonsOf lists the zygote of this test's pool, and its forks.
func pythonsOf(t *testing.T) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if line, _ := os.ReadFile(file); bytes.HasSuffix(line, []byte("sable_zygote\x00early_"+t.Name()+"\x00")) && descends(filepath.Dir(file)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func descends(dir string) bool {
	status, _ := os.ReadFile(dir + "/status")
	_, rest, found := strings.Cut(string(status), "PPid:\t")
	parent, _, _ := strings.Cut(rest, "\n")
	return found && (parent == strconv.Itoa(os.Getpid()) || descends("/proc/"+parent))
}

func TestSandboxesOutliveTheZygoteAndThePool(t *testing.T) {
	t.Parallel()
	f := newForks(t, sable.Spec{}, sable.PoolOptions{}, stamp)
	zygote := pythonsOf(t)
	box, err := sable.Open(t.Context(), f.Backend(), f.spec)
	if err != nil || len(zygote) != 1 {
		t.Fatal(zygote, err)
	}
	defer box.Close()
	before := f.run("print(early.stamp)")
	if err := syscall.Kill(zygote[0], syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	if f.run("print(early.stamp)") == before {
		t.Error("a dead zygote was forked")
	}
	for start := time.Now(); !f.forking(); {
		if time.Since(start) > time.Minute {
			t.Fatal("no new zygote was started")
		}
	}
	if err := f.Close(); err != nil {
		t.Fatal(err)
	}
	r, err := box.Run(t.Context(), sable.Code{Source: "import early_" + t.Name() + " as early; print(early.stamp)"})
	if err != nil || r.Stdout != before {
		t.Errorf("%+v, %v", r, err)
	}
	if err := box.Close(); err != nil || len(pythonsOf(t)) > 0 {
		t.Errorf("%v; left: %v", err, pythonsOf(t))
	}
}
