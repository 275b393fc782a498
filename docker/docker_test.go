//go:build linux

package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/moby/moby/api/types/system"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestTheContainerIsConfined(t *testing.T) {
	t.Parallel()
	sandbox := open(t, Options{}, sable.Spec{Env: map[string]string{"TOKEN": "for the code"}, Limits: sable.Limits{Memory: 100 << 20, CPUs: 64, Pids: 10}})
	prints(t, sandbox, "echo $TOKEN; id -un", "for the code\nuser\n")
	got := cli(t, "inspect", namePrefix+sandbox.ID(), "--format", "{{.Config.User}} [{{.LogPath}}] {{with .HostConfig}}{{.LogConfig.Type}} {{.NetworkMode}} "+
		"{{.ReadonlyRootfs}} {{.AutoRemove}} {{.CapDrop}} {{.SecurityOpt}} {{.Memory}} {{.MemorySwap}} {{.CPUQuota}} {{.PidsLimit}}{{end}}")
	if want := "60900:60900 [] none none true true [ALL] [no-new-privileges] 373293056 373293056 6400000 42"; got != want {
		t.Errorf("the container has %s, want %s", got, want)
	}
	if strings.Contains(cli(t, "inspect", namePrefix+sandbox.ID()), "TOKEN") {
		t.Error("the caller's variable reached the daemon")
	}
}

func TestTooManyOpenFilesHasARemedy(t *testing.T) {
	t.Parallel()
	spec := sable.Spec{Image: testImage(t), Limits: sable.Limits{OpenFiles: math.MaxInt32}} // past what any kernel allows
	if _, err := sable.Open(t.Context(), New(Options{}), spec); !errors.Is(err, sable.ErrInvalid) || !strings.Contains(err.Error(), "lower Limits.OpenFiles") {
		t.Errorf("got %v", err)
	}
}

func TestAnImagesOwnSettingsAreOverridden(t *testing.T) {
	t.Parallel()
	base := cli(t, "create", testImage(t), "true")
	defer cli(t, "rm", base)
	image := cli(t, "commit", "-c", `ENTRYPOINT ["false"]`, "-c", `CMD ["x"]`, "-c", "HEALTHCHECK --interval=1s CMD touch /tmp/checked",
		"-c", "VOLUME /etc/apt /tmp /workspace/inner", "-c", "USER root", "-c", "WORKDIR /missing", "-c", "ENV GOMEMLIMIT=malformed", base)
	t.Cleanup(func() { cli(t, "rmi", image) })
	t.Cleanup(func() { cli(t, "volume", "rm", volumeName("image", image, "/etc/apt")) })
	sandbox := open(t, Options{}, sable.Spec{Image: image})
	prints(t, sandbox, "echo $GOMEMLIMIT $PWD; id -un; ls -d /etc/apt/apt.conf.d; touch /etc/apt/x 2>&1 | grep -o Read-only; touch inner/x && stat -fc %T /tmp inner",
		"malformed /workspace\nuser\n/etc/apt/apt.conf.d\nRead-only\ntmpfs\ntmpfs\n")
	if got := cli(t, "inspect", namePrefix+sandbox.ID(), "--format", "{{.Config.Healthcheck.Test}}{{range .Mounts}}{{if .RW}} {{.Destination}}{{end}}{{end}}"); got != "[NONE]" {
		t.Errorf("the health check and the writable mounts are %s", got)
	}
}

// ownedFolder makes a private folder that is not root's.
func ownedFolder(t *testing.T, parent string, files map[string]string) string {
	dir, err := os.MkdirTemp(parent, "sable-test-")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	if os.Geteuid() == 0 {
		must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { return os.Chown(path, 4321, 4322) }))
	}
	return dir
}

func copies(sandbox *sable.Sandbox) bool {
	return slices.ContainsFunc(sandbox.Isolation().Weakened, func(w sable.Weakness) bool { return w.HeldBy == "copy" })
}

// binds reports whether the daemon has bound something at a path.
func binds(t *testing.T, sandbox *sable.Sandbox, guest string) bool {
	all := cli(t, "inspect", namePrefix+sandbox.ID(), "--format", `{{range .Mounts}}{{if eq .Type "bind"}}{{.Destination}} {{end}}{{end}}`)
	return slices.Contains(strings.Fields(all), guest)
}

// publicFolder makes a folder that anyone may read, with the file f.
func publicFolder(t *testing.T, parent string) string {
	dir := ownedFolder(t, parent, map[string]string{"f": "public "})
	must(t, errors.Join(os.Chmod(dir, 0o755), os.Chmod(dir+"/f", 0o644)))
	return dir
}

func TestOnlyWhatIsReadOnlyAndHidesNothingIsBound(t *testing.T) {
	t.Parallel()
	dir, piped := publicFolder(t, ""), publicFolder(t, "")
	must(t, syscall.Mkfifo(piped+"/pipe", 0o644))
	all := []sable.Mount{{Host: dir, Guest: "/ro"}, {Host: dir + "/f", Guest: "/file"}, {Host: dir, Guest: "/rw", Writable: true}, {Host: piped, Guest: "/piped"}}
	for noHide, want := range map[bool][]string{true: {"/ro", "/file"}, false: {"/file"}} {
		sandbox := open(t, Options{}, sable.Spec{Mounts: all, NoHide: noHide})
		prints(t, sandbox, "cat /ro/f /file /rw/f; ls /piped", "public public public f\n")
		for _, m := range all {
			if got := binds(t, sandbox, m.Guest); got != slices.Contains(want, m.Guest) {
				t.Errorf("with NoHide %t, %s is bound: %t", noHide, m.Guest, got)
			}
		}
	}
}

func TestABindThatWasSwappedIsRefused(t *testing.T) {
	planned, err := mounts.Plan([]mounts.Request{{Host: t.TempDir(), Guest: "/data"}}, mounts.Policy{})
	must(t, err)
	l := layout{plan: &backend.Plan{Mounts: planned}, level: sable.LevelContainer, survey: protocol.Survey{Paths: []protocol.Text{"/data"}}}
	if id := planned[0].ID; !l.verify(planned, []protocol.FileID{{Dev: id.Dev, Ino: id.Ino}}) || l.verify(planned, []protocol.FileID{{}}) {
		t.Error("the survey does not decide")
	}
}

func TestTheWorkspaceIsAtItsHostPathToo(t *testing.T) {
	t.Parallel()
	for _, runtime := range []string{"runc", "runsc"} {
		dir, inner := ownedFolder(t, "", map[string]string{"large": strings.Repeat("x", 3<<20)}), publicFolder(t, "")
		spec := sable.Spec{Workspace: dir, Mounts: []sable.Mount{{Host: inner, Guest: "/workspace/a/b"}}, Limits: sable.Limits{Disk: 2 << 20}}
		sandbox := open(t, Options{Runtime: runtime}, spec)
		r := bash(t, sandbox, "cd "+dir+"; cat a/b/f; echo new > new; cat /workspace/new")
		if r.Status != sable.StatusOK || r.Stdout != "public new\n" || len(r.Files) != 1 || r.Files[0].Path != "/workspace/new" {
			t.Errorf("with %s: %+v", runtime, r)
		}
		must(t, sandbox.Close())
		if content, _ := os.ReadFile(dir + "/new"); string(content) != "new\n" || len(leftovers(t, sandbox.ID())) > 0 {
			t.Errorf("with %s the host has %q, and the daemon %q", runtime, content, leftovers(t, sandbox.ID()))
		}
	}
}

func TestWhatCannotBeBoundIsCopied(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	t.Run("a mount point that the folder lacks", func(t *testing.T) {
		outer, inner := ownedFolder(t, "", nil), ownedFolder(t, "", map[string]string{"f": "inner"})
		sandbox := open(t, Options{}, sable.Spec{Workspace: outer, Mounts: []sable.Mount{{Host: inner, Guest: "/workspace/a/b"}}})
		prints(t, sandbox, "cat a/b/f; touch a/new && echo ' made'", "inner made\n")
		if found, _ := filepath.Glob(outer + "/a/*"); !slices.Equal(found, []string{outer + "/a/new"}) {
			t.Errorf("the host has %q", found)
		}
	})
	t.Run("a folder that the daemon does not see", func(t *testing.T) {
		testImage(t)
		if os.Geteuid() != 0 || os.Getenv("SABLE_TEST_DOCKER_NETNS") == "" {
			t.Skip("only root can use /run, and only the rig's daemon has one of its own")
		}
		sandbox := open(t, Options{}, sable.Spec{Mounts: []sable.Mount{{Host: publicFolder(t, "/run"), Guest: "/data"}}, NoHide: true})
		prints(t, sandbox, "cat /data/f", "public ")
		if !copies(sandbox) {
			t.Errorf("the isolation is %+v", sandbox.Isolation())
		}
	})
}

func TestSingleFilesAreCopiedToARemoteDaemon(t *testing.T) {
	dir := ownedFolder(t, "", map[string]string{"in": "in ", "out": "old", "beside": "unseen"})
	sandbox := open(t, Options{Host: remote(t)}, sable.Spec{Mounts: []sable.Mount{
		{Host: dir + "/in", Guest: "/in.txt"}, {Host: dir + "/out", Guest: "/etc/out put", Writable: true},
	}})
	prints(t, sandbox, "cat /in.txt /etc/out*; echo new > '/etc/out put'", "in old")
	must(t, os.WriteFile(dir+"/in", []byte("changed"), 0o600))
	prints(t, sandbox, "cat /in.txt", "changed")
	must(t, sandbox.Close())
	if content, _ := os.ReadFile(dir + "/out"); string(content) != "new\n" || len(leftovers(t, sandbox.ID())) > 0 {
		t.Errorf("the host has %q, and the daemon %q", content, leftovers(t, sandbox.ID()))
	}
}

func TestTheFloorChoosesTheRuntime(t *testing.T) {
	t.Parallel()
	sandbox := open(t, Options{}, sable.Spec{Isolation: sable.LevelUserKernel})
	if runtime := cli(t, "inspect", namePrefix+sandbox.ID(), "--format", "{{.HostConfig.Runtime}}"); runtime != "runsc" || sandbox.Isolation().Level != sable.LevelUserKernel {
		t.Errorf("got %s at %s", runtime, sandbox.Isolation().Level)
	}
}

func TestOnGVisorTheCodeCannotOpenTheStream(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for program, level := range map[string]sable.Level{"runsc": sable.LevelUserKernel, "a-wrapper": sable.LevelContainer} {
		image, b := testImage(t), &driver{options: Options{Runtime: "runsc"}}
		d, err := b.cache.get(t.Context(), "")
		must(t, err)
		d.info.Runtimes["runsc"], d.asked = listed(system.Runtime{Path: program}), time.Now()
		r, err := sable.Run(t.Context(), backend.Only(b), sable.Spec{Image: image, Limits: sable.Limits{Timeout: 2 * time.Minute}}, sable.Code{Source: `
import glob, os
streams = [p for p in glob.glob("/proc/1/fd/[0-9]") if os.readlink(p).startswith("host:")]
for p in streams:
    for attempt in (lambda: os.chmod(p, 0o666), lambda: os.open(p, os.O_RDONLY | os.O_NONBLOCK), lambda: os.open(p, os.O_WRONLY | os.O_NONBLOCK)):
        try: attempt(); print("reached", p)
        except OSError: pass
print(os.getresuid(), {line.split()[1] for pid in ("1", "self") for line in open(f"/proc/{pid}/status") if line[:6] in ("CapPrm", "CapEff", "CapBnd")})`})
		must(t, err)
		if r.Stdout != "(60900, 60900, 60900) {'0000000000000000'}\n" || r.Isolation.Level != level {
			t.Errorf("with %s, at %s: %s%s", program, r.Isolation.Level, r.Stdout, r.Stderr)
		}
	}
}

func TestOnGVisorTheCPULimitHolds(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	sandbox := open(t, Options{Runtime: "runsc"}, sable.Spec{Limits: sable.Limits{CPUs: 0.25}})
	id, counter := cli(t, "inspect", namePrefix+sandbox.ID(), "--format", "{{.Id}}"), ""
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, id+"/cpuacct.usage") {
			counter = path
		}
		return nil
	})
	testenv.That(t, counter != "", "the container's cgroup v1 in sight")
	used := func() (d time.Duration) {
		text, err := os.ReadFile(counter)
		must(t, err)
		_, err = fmt.Sscan(string(text), &d)
		must(t, err)
		return d
	}
	// Load can only lower the share, so this bound never fails for slowness.
	start, before := time.Now(), used()
	r := bash(t, sandbox, "timeout 2 sh -c 'while :; do :; done'")
	if cpu, wall := used()-before, time.Since(start); cpu == 0 || cpu > wall/4+300*time.Millisecond {
		t.Errorf("it used %v in %v", cpu, wall)
	}
	if reported, wall := *r.Usage.CPUMS, float64(time.Since(start).Milliseconds()); reported == 0 || reported > wall/4+100 {
		t.Errorf("it is said to have used %v ms in %v", reported, wall)
	}
}

// unwatched is the back end with the guest's memory watchdog off.
type unwatched struct{ driver }

func (u *unwatched) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	started, err := u.driver.Start(ctx, plan)
	if err == nil {
		started.(*instance).info.BackendConfig.WatchMemory = false
	}
	return started, err
}

func TestTheKernelsCeilingIsOutOfMemory(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for runtime, diesWhole := range map[string]bool{"runc": false, "runsc": true} {
		r, err := sable.Run(t.Context(), backend.Only(&unwatched{driver{options: Options{Runtime: runtime}}}),
			sable.Spec{Image: testImage(t), Limits: sable.Limits{Memory: 16 << 20, Timeout: 4 * time.Minute}},
			sable.Code{Source: "x = bytearray(b'x') * (400 << 20)"})
		must(t, err)
		if text, _ := json.Marshal(r); r.Status != sable.StatusOutOfMemory || r.SandboxLost != diesWhole {
			t.Errorf("with %s: %s", runtime, text)
		}
	}
}

func TestTheGuestWorksWhileTheCodeHasEveryProcess(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	sandbox := open(t, Options{}, sable.Spec{Limits: sable.Limits{Pids: 8}})
	prints(t, sandbox, `python3 -c '
import os, time
def fill():
    try:
        while os.fork(): pass
        time.sleep(600); os._exit(0)
    except OSError: pass
fill()
print("full", flush=True)
for _ in range(60000): fill(); time.sleep(0.01)
' > state & until read -r line < state && [[ $line ]]; do :; done 2>/dev/null; echo $line`, "full\n")
	var all sync.WaitGroup
	failures := make([]error, 100)
	for i := range failures {
		all.Go(func() {
			name := fmt.Sprint("/tmp/", i)
			failures[i] = sandbox.WriteFile(t.Context(), name, make([]byte, 512<<10))
			if failures[i] == nil {
				_, failures[i] = sandbox.ReadFile(t.Context(), name)
			}
		})
	}
	all.Wait()
	must(t, cmp.Or(failures...))
}

func TestTheNextStartRemovesOnlyWhatDeadOwnersLeft(t *testing.T) {
	image := testImage(t)
	d, err := new(daemonCache).get(t.Context(), "")
	must(t, err)
	claims := map[string]*os.File{}
	for _, id := range []string{"dead" + fmt.Sprint(os.Getpid()), "live" + fmt.Sprint(os.Getpid())} {
		claim, err := d.claims().Add(namePrefix + id)
		must(t, err)
		defer func() { must(t, d.release(claim, namePrefix+id, true)) }()
		claims[id] = claim
		cli(t, "create", "--name", namePrefix+id, "--label", labelSandbox+"="+id, image, "true")
		cli(t, "volume", "create", "--label", labelSandbox+"="+id, namePrefix+id)
	}
	claims["dead"+fmt.Sprint(os.Getpid())].Close()
	open(t, Options{}, sable.Spec{})
	for id := range claims {
		if left := leftovers(t, id); strings.HasPrefix(id, "live") != (len(left) == 2) || len(left) == 1 {
			t.Errorf("of %s, %q are left", id, left)
		}
	}
}

func TestADaemonBehindSSH(t *testing.T) {
	testImage(t)
	// This ssh runs the remote command here, where Docker's own client carries the stream.
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/ssh", []byte("#!/bin/sh\nfor last; do :; done\nexec "+testenv.Program(t, "sh")+" -c \"$last\"\n"), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	prints(t, open(t, Options{Host: "ssh://someone@daemon.invalid"}, sable.Spec{Workspace: ownedFolder(t, "", map[string]string{"f": "far"})}), "cat f", "far")
}
