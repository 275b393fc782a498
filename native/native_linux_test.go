package native_test

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, spec sable.Spec) *sable.Sandbox {
	t.Helper()
	spec.Limits.Timeout = 5 * time.Minute
	box, err := sable.Open(t.Context(), native.New(), spec)
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	return box
}

func shell(t *testing.T, box *sable.Sandbox, line string) string {
	t.Helper()
	r, err := box.Run(t.Context(), sable.Code{Source: line, Language: sable.Bash})
	must(t, err)
	if r.ExitCode != 0 {
		t.Fatalf("%s: %+v", line, r)
	}
	return r.Stdout
}

func TestEveryNamespaceIsItsOwn(t *testing.T) {
	box := open(t, sable.Spec{})
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		must(t, err)
		if theirs := shell(t, box, "readlink /proc/self/ns/"+kind); theirs == ours+"\n" {
			t.Errorf("the %s namespace is the host's", kind)
		}
	}
}

func TestRootsSandboxesHaveIDsOfTheirOwn(t *testing.T) {
	hostID := func() string { return strings.Fields(shell(t, open(t, sable.Spec{}), "cat /proc/self/uid_map"))[1] }
	if one, other := hostID(), hostID(); one == "0" || (one != other) != (os.Geteuid() == 0) {
		t.Errorf("uid %d made sandboxes with host uids %s and %s", os.Geteuid(), one, other)
	}
}

// The emulated machine of rigs/vm says which situation it has set up.
func TestLimitsAreTheKernelsWhereTheyCanBe(t *testing.T) {
	var weakened []string
	for _, w := range open(t, sable.Spec{}).Isolation().Weakened {
		weakened = append(weakened, w.Guard)
	}
	want := []string{"memory", "pids", "cpus"}
	switch situation := os.Getenv("SABLE_TEST_SITUATION"); situation {
	case "":
		t.Skip("only a rig knows which cgroups there are to be had")
	case "root", "session", "delegated":
		want = nil
	}
	_, err := sable.Run(t.Context(), native.New(), sable.Spec{Strict: true}, sable.Code{Language: sable.Bash})
	if !slices.Equal(weakened, want) || (err != nil) != (want != nil) {
		t.Errorf("weakened: got %v, want %v; strict gave %v", weakened, want, err)
	}
}

// CVE-2019-5736
func TestTheGuestsProgramIsNotTheCodesToChange(t *testing.T) {
	guest, err := os.Stat(os.Getenv("SABLE_GUEST"))
	must(t, err)
	// This makes the kernel run the guest's program as a process that the code can inspect.
	box := open(t, sable.Spec{})
	must(t, box.Upload(t.Context(), "s", strings.NewReader("#!/proc/self/exe hold\n"), 0o755))
	p, err := box.Start(t.Context(), sable.Command{Argv: []string{"./s"}})
	must(t, err)
	out := shell(t, box, `for p in /proc/[0-9]*; do grep -qa '^/proc/self/exe.hold' $p/cmdline && { echo found; chmod 777 $p/exe; touch $p/exe; echo x >> $p/exe && echo written; }; done; true`)
	must(t, p.CloseInput())
	after, err := os.Stat(os.Getenv("SABLE_GUEST"))
	must(t, err)
	if out != "found\n" || after.Mode() != guest.Mode() || !after.ModTime().Equal(guest.ModTime()) {
		t.Errorf("the probe printed %q, and the program went from %v to %v", out, guest, after)
	}
}

// CVE-2021-30465
func TestAFolderSwappedAfterItsCheckIsNotMounted(t *testing.T) {
	dir, secret := filepath.Join(t.TempDir(), "checked"), t.TempDir()
	must(t, os.Mkdir(dir, 0o755))
	checked, err := mounts.Plan([]mounts.Request{{Host: dir, Guest: "/data"}}, mounts.Policy{})
	must(t, errors.Join(err, os.Remove(dir), os.Symlink(secret, dir)))
	backends, _ := backend.Candidates(native.New())
	plan := &backend.Plan{ID: "swapped", Image: backend.HostImage, Memory: 64 << 20, Disk: 1 << 20, CPUs: 1, Pids: 8, Mounts: checked}
	if _, err := backends[0].Start(t.Context(), plan); !errors.Is(err, sable.ErrInvalid) || !strings.Contains(err.Error(), "replaced") {
		t.Errorf("got %v", err)
	}
}

func TestSubmountsAreReadOnlyToo(t *testing.T) {
	dir := t.TempDir()
	must(t, errors.Join(os.Mkdir(dir+"/sub", 0o755), os.Chmod(dir, 0o755)))
	const line = `mount -t tmpfs -o mode=777 none "$1/sub" && touch "$1/sub/host" && exec "$0" exec --no-audit -v "$1:/data" -- sh -c 'touch /data/sub/code 2>&1; ls /data/sub'`
	cmd := exec.Command("sh", "-c", line, testenv.CLI(), dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
	}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "Read-only file system\nhost\n") {
		t.Errorf("got %s, %v", out, err)
	}
}

// A walk would make the cost of every call grow with the folder.
func TestACallOpensNoFolderThatItDoesNotUse(t *testing.T) {
	if !backend.CanGate() {
		t.Skip("without a gate, the folder is copied")
	}
	dir := t.TempDir()
	must(t, os.MkdirAll(dir+"/unused/deep", 0o755))
	events, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
	must(t, err)
	defer syscall.Close(events)
	_, err = syscall.InotifyAddWatch(events, dir+"/unused/deep", syscall.IN_OPEN)
	must(t, err)
	box := open(t, sable.Spec{Workspace: dir})
	for _, line := range []string{"true", "find ."} {
		shell(t, box, line)
		if n, _ := syscall.Read(events, make([]byte, 4096)); n > 0 != (line != "true") {
			t.Errorf("%s gave %d bytes of events", line, n)
		}
	}
}

func TestAMountNeedsNoMountPoint(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/f", []byte("seen"), 0o644))
	box := open(t, sable.Spec{Mounts: []sable.Mount{{Host: dir, Guest: "/usr/lib/new/deep"}}})
	if out := shell(t, box, "cat /usr/lib/new/deep/f; ! touch /usr/lib/x /usr/lib/new/x && python3 -c 'print(1)'"); out != "seen1\n" {
		t.Errorf("got %q", out)
	}
}

func TestAPythonEnvironmentIsReadOnly(t *testing.T) {
	project := t.TempDir()
	venv := filepath.Join(project, ".venv")
	testenv.That(t, exec.Command(testenv.Program(t, "python3"), "-m", "venv", "--without-pip", venv).Run() == nil, "Python's venv module")
	packages, _ := filepath.Glob(venv + "/lib/*/site-packages")
	ran := filepath.Join(t.TempDir(), "ran")
	must(t, os.WriteFile(packages[0]+"/only_here.py", []byte("x = 5"), 0o644))
	must(t, os.WriteFile(packages[0]+"/hook.pth", []byte("import os; os.system('touch "+ran+" 2>/dev/null')\n"), 0o644))

	box := open(t, sable.Spec{Workspace: project, Python: venv + "/bin/python"})
	r, err := box.RunScript(t.Context(), sable.Code{Source: "import only_here, sys; print(only_here.x, sys.prefix)"})
	must(t, err)
	if r.Stdout != "5 "+venv+"\n" {
		t.Errorf("got %+v", r)
	}
	shell(t, box, `python -c 'import only_here' && touch free && ! touch .venv/x && ! touch "$VIRTUAL_ENV/x" && ! mv .venv old`)
	if _, err := os.Stat(ran); err == nil {
		t.Error("the interpreter was run on the host")
	}
}

func TestASocketInTheHostImageIsOutOfReach(t *testing.T) {
	if !testenv.Unshared(t, 0) {
		return
	}
	const dir = "/usr/src"
	testenv.That(t, syscall.Mount("none", dir, "tmpfs", 0, "mode=755") == nil, dir+" to mount on")
	// The pool has laid out the image before the socket exists.
	pool := newForks(t, sable.Spec{}, sable.PoolOptions{Size: 1}, stamp)

	link := filepath.Join(t.TempDir(), "run")
	must(t, os.Symlink(dir, link))
	listener, err := net.Listen("unix", link+"/a daemon")
	must(t, err)
	defer listener.Close()
	must(t, errors.Join(os.Chmod(dir+"/a daemon", 0o777), os.WriteFile(dir+"/plain", []byte("seen"), 0o644)))

	const source = "import socket; print(open('/usr/src/plain').read(), socket.socket(socket.AF_UNIX).connect_ex('/usr/src/a daemon') == 0)"
	if out, err := exec.Command(testenv.Program(t, "python3"), "-c", source).Output(); string(out) != "seen True\n" {
		t.Fatalf("without isolation: got %q, %v", out, err)
	}
	if out := shell(t, open(t, sable.Spec{}), `python3 -c "`+source+`"`); out != "seen False\n" {
		t.Errorf("in a cold sandbox: got %q", out)
	}
	for range 2 { // these use up the sandboxes that were made before the socket
		if !pool.forking() {
			t.Fatalf("the pool does not fork: %s", pool.progress)
		}
	}
	if out := pool.run(source); out != "seen False\n" {
		t.Errorf("in a forked sandbox: got %q", out)
	}
}
