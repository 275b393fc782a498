package process

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/testing/conformance"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestConformance(t *testing.T) {
	testenv.That(t, setup.LandlockABI() > 0, "Landlock")
	conformance.Run(t, conformance.Target{Backend: New()})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, b driver, spec sable.Spec) *sable.Sandbox {
	t.Helper()
	testenv.That(t, setup.LandlockABI() > 0, "Landlock")
	spec.Limits.Timeout = 5 * time.Minute
	box, err := sable.Open(t.Context(), backend.Only(b), spec)
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	return box
}

func prints(t *testing.T, box *sable.Sandbox, want string, argv ...string) {
	t.Helper()
	r, err := box.Exec(t.Context(), sable.Command{Argv: argv})
	must(t, err)
	if r.Stdout != want {
		t.Errorf("got %q and %q, want %q", r.Stdout, r.Stderr, want)
	}
}

// eachWall tries the Landlock of Ubuntu 22.04, of 24.04 and of this kernel, with and without a chroot.
func eachWall(t *testing.T, try func(*testing.T, driver)) {
	for _, abi := range []int{1, 4, 99} {
		for _, noChroot := range []bool{true, false} {
			if noChroot || os.Geteuid() == 0 {
				t.Run(fmt.Sprintf("abi=%d,chroot=%t", abi, !noChroot), func(t *testing.T) { try(t, driver{newestABI: &abi, noChroot: noChroot}) })
			}
		}
	}
}

// tryEach prints the name of each entry of the dict probes that raises no OSError.
const tryEach = `
for name, probe in probes.items():
    try: probe(); print(name, end=" ")
    except OSError: pass
`

func unconfined(t *testing.T, want string, argv ...string) {
	t.Helper()
	if out, err := exec.Command("/usr/bin/"+argv[0], argv[1:]...).CombinedOutput(); err != nil || string(out) != want {
		t.Fatalf("without isolation the probe printed %q (%v), want %q", out, err, want)
	}
}

func TestOtherProcessesAreOutOfReach(t *testing.T) {
	// Each probe is harmless to a process that sleeps.
	const probe = `
import ctypes, fcntl, os, signal, subprocess, sys
own = subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0)
pid, libc = int(sys.argv[1]) or own.pid, ctypes.CDLL(None)
def check(result):
    if result < 0: raise OSError
probes = {
    "kill": lambda: os.kill(pid, signal.SIGCONT),
    "killpg": lambda: os.killpg(pid, signal.SIGCONT),
    "tgkill": lambda: check(libc.tgkill(pid, pid, signal.SIGCONT)),
    "sigqueue": lambda: check(libc.sigqueue(pid, signal.SIGCONT, 0)),
    "priority": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
    "scheduler": lambda: os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0)),
    "environ": lambda: open(f"/proc/{pid}/environ").read(),
}
if int(sys.argv[1]):
    probes["pidfd"] = lambda: signal.pidfd_send_signal(os.open(f"/proc/{pid}", 0), signal.SIGCONT)
    probes["sigio"] = lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)
` + tryEach + `
own.kill()
`
	const all = "kill killpg tgkill sigqueue priority scheduler environ "
	other := exec.Command("sleep", "600")
	other.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, other.Start())
	defer func() { _, _ = other.Process.Kill(), other.Wait() }()
	pid := strconv.Itoa(other.Process.Pid)
	unconfined(t, all+"pidfd sigio ", "python3", "-c", probe, pid)
	eachWall(t, func(t *testing.T, b driver) {
		box := open(t, b, sable.Spec{})
		prints(t, box, "", "python3", "-c", probe, pid)
		prints(t, box, all, "python3", "-c", probe, "0")
		prints(t, box, "", "sh", "-c", `for id in $PPID -$PPID $(ls /proc/$PPID/task); do kill -s KILL -- $id; done`)
		prints(t, box, "alive\n", "echo", "alive")
	})
}

func TestNoSocketLeadsOut(t *testing.T) {
	dir, err := os.MkdirTemp("", "s") // a socket's path must be short
	must(t, err)
	defer os.RemoveAll(dir)
	stream, err := net.Listen("unix", dir+"/stream")
	must(t, err)
	defer stream.Close()
	datagram, err := net.ListenPacket("unixgram", dir+"/datagram")
	must(t, err)
	defer datagram.Close()
	must(t, errors.Join(os.Chmod(dir, 0o755), os.Chmod(dir+"/stream", 0o777), os.Chmod(dir+"/datagram", 0o777)))
	const probe = `
from socket import *
import sys
probes = {
    "tcp": lambda: socket(AF_INET), "udp": lambda: socket(AF_INET, SOCK_DGRAM), "netlink": lambda: socket(AF_NETLINK, SOCK_RAW),
    "connect": lambda: socket(AF_UNIX).connect(sys.argv[1] + "/stream"),
    "datagram": lambda: socketpair(type=SOCK_DGRAM)[0].sendto(b"x", sys.argv[1] + "/datagram"),
    "raw": lambda: socketpair(type=SOCK_RAW)[0].sendto(b"x", sys.argv[1] + "/datagram"),
    "pair": socketpair,
}` + tryEach
	unconfined(t, "tcp udp netlink connect datagram raw pair ", "python3", "-c", probe, dir)
	eachWall(t, func(t *testing.T, b driver) {
		prints(t, open(t, b, sable.Spec{Mounts: []sable.Mount{{Host: dir, Guest: dir}}}), "pair ", "python3", "-c", probe, dir)
	})
}

func TestAReadOnlyFileKeepsItsContent(t *testing.T) {
	dir, err := os.MkdirTemp("", "shown") // which any user can reach
	must(t, err)
	defer os.RemoveAll(dir)
	file := dir + "/f"
	const probe = `
import os, sys
f = sys.argv[1]
probes = {
    "read": lambda: open(f).read(), "write": lambda: open(f, "a"), "truncate": lambda: os.truncate(f, 0),
    "O_TRUNC": lambda: os.open(f, os.O_TRUNC), "neither": lambda: os.open(f, os.O_TRUNC | 3), "remove": lambda: os.remove(f),
}` + tryEach
	must(t, os.WriteFile(file, nil, 0o666))
	unconfined(t, "read write truncate O_TRUNC neither remove ", "python3", "-c", probe, file)
	must(t, errors.Join(os.WriteFile(file, []byte("kept"), 0o666), os.Chmod(file, 0o666), os.Chmod(dir, 0o777)))
	eachWall(t, func(t *testing.T, b driver) {
		box := open(t, b, sable.Spec{Mounts: []sable.Mount{{Host: dir, Guest: dir}}})
		prints(t, box, "read ", "python3", "-c", probe, file)
		prints(t, box, "kept", "cat", file)
	})
}

func TestTheWorkspaceHasAnotherPath(t *testing.T) {
	eachWall(t, func(t *testing.T, b driver) {
		dir := t.TempDir()
		must(t, os.WriteFile(dir+"/.env", []byte("secret"), 0o644))
		box := open(t, b, sable.Spec{Workspace: dir})
		must(t, box.WriteFile(t.Context(), "/workspace/in", []byte("x")))
		prints(t, box, "x", "sh", "-c", `[ "$PWD" = "$SABLE_WORKSPACE" -a "$PWD" != /workspace ] && cat .env `+dir+`/.env; tee out < in`)
		if out, err := os.ReadFile(dir + "/out"); err != nil || string(out) != "x" {
			t.Errorf("the host has %q, %v", out, err)
		}
	})
}

func TestALinkedWorktreeHasItsRepositoryOnlyInAChroot(t *testing.T) {
	testenv.Program(t, "git")
	eachWall(t, func(t *testing.T, b driver) {
		dir := t.TempDir()
		unconfined(t, "", "sh", "-ec", `cd "$0"; git init -q main; cd main; git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m first; git worktree add -q ../linked`, dir)
		want := map[bool]string{false: "second\n", true: "none\n"}[b.noChroot]
		prints(t, open(t, b, sable.Spec{Workspace: dir + "/linked"}), want, "sh", "-c", "git commit -q --allow-empty -m second && git log -1 --format=%s || echo none")
		unconfined(t, map[bool]string{false: "second\n", true: "first\n"}[b.noChroot], "git", "-C", dir+"/linked", "log", "-1", "--format=%s")
	})
}

func TestCloseEndsEveryProcess(t *testing.T) {
	eachWall(t, func(t *testing.T, b driver) {
		box := open(t, b, sable.Spec{})
		name := "sleeper-" + box.ID()
		running := func() bool {
			lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
			return slices.ContainsFunc(lines, func(file string) bool { line, _ := os.ReadFile(file); return strings.HasPrefix(string(line), name) })
		}
		prints(t, box, "", "bash", "-c", `setsid bash -c 'exec -a $0 sleep 600' $0 & until grep -qsa ^$0 /proc/$!/cmdline; do sleep 0.01; done`, name)
		before := running()
		must(t, box.Close())
		if !before || running() {
			t.Errorf("running before Close: %t; after: %t", before, running())
		}
	})
}

func TestWeakenedSaysWhatIsLacking(t *testing.T) {
	eachWall(t, func(t *testing.T, b driver) {
		box := open(t, b, sable.Spec{})
		admitted := slices.ContainsFunc(box.Isolation().Weakened, func(w sable.Weakness) bool { return w.Guard == "files" })
		if admitted != b.noChroot {
			t.Errorf("weakened is %+v", box.Isolation().Weakened)
		}
		prints(t, box, strconv.FormatBool(admitted), "sh", "-c", "[ -e /var/lib ] && printf true || printf false")
	})
}

func TestRefusals(t *testing.T) {
	testenv.That(t, setup.LandlockABI() > 0, "Landlock")
	dir, plain := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(dir+"/.env", nil, 0o644))
	for want, c := range map[string]struct {
		backend sable.Backend
		spec    sable.Spec
	}{
		"needs Landlock":      {backend.Only(driver{newestABI: new(0)}), sable.Spec{}},
		"cannot hide":         {backend.Only(driver{noChroot: true}), sable.Spec{Mounts: []sable.Mount{{Host: dir, Guest: dir}}}},
		"nor undo":            {backend.Only(driver{noChroot: true}), sable.Spec{Mounts: []sable.Mount{{Host: plain, Guest: plain, Writable: true}}}},
		"at another path":     {New(), sable.Spec{Mounts: []sable.Mount{{Host: dir, Guest: "/data"}}}},
		"only the host image": {New(), sable.Spec{Image: "python:3.12-slim"}},
		"name one with":       {sable.Auto(New()), sable.Spec{Isolation: sable.LevelProcess}},
	} {
		if _, err := sable.Open(t.Context(), c.backend, c.spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
