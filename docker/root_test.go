//go:build linux

package docker

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
)

// loadImage gives the daemon a small image that has a shell, and a user app as its USER. It returns the image's id.
func loadImage(t *testing.T, name string) string {
	testImage(t) // for the daemon
	img, err := mutate.Config(imagetest.Image(imagetest.Shell(), imagetest.Tar(
		"etc/", "etc/passwd=root:x:0:0::/root:/bin/sh\napp:x:1234:1235::/srv:/bin/sh\n", "0600 0:0 etc/key=secret\n", "etc/name="+name+"\n",
		"0755 1234:1235 srv/", "0600 1234:1235 srv/own=own\n", "1777 0:0 tmp/", "tmp/left=left\n", "data/", "data/in=in\n", "usr/", "usr/deep/", "usr/deep/old=\n",
	)), v1.Config{User: "app", WorkingDir: "/srv", Volumes: map[string]struct{}{"/data": {}}})
	must(t, err)
	archive := filepath.Join(t.TempDir(), "image.tar")
	must(t, os.WriteFile(archive, imagetest.Save(map[string]v1.Image{name: img}), 0o600))
	cli(t, "load", "--input", archive)
	return cli(t, "inspect", "--format={{.Id}}", name)
}

func shell(t *testing.T, sandbox *sable.Sandbox, user, line string) *sable.Result {
	t.Helper()
	result, err := sandbox.Exec(t.Context(), sable.Command{Argv: []string{"/bin/sh", "-c", line}, Options: sable.Options{User: user}})
	must(t, err)
	return result
}

func TestAWritableRootIsTheImageAsItWasBuilt(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const name = "localhost/sable-test-app:1"
	loadImage(t, name)
	for _, runtime := range []string{"", "runsc"} {
		dir := ownedFolder(t, "", map[string]string{"in": "host\n"})
		sandbox := open(t, Options{Runtime: runtime}, sable.Spec{Image: name, WritableRoot: true, Mounts: []sable.Mount{{Host: dir, Guest: "/workspace/a/b", Writable: true}}})
		const look = `echo $USER $PWD; for f in /srv/own /etc/key /tmp/left /data/in /workspace/a/b/in; do read -r line <$f && echo $line; done 2>/dev/null
			for d in /srv /etc /data /workspace /workspace/a /workspace/a/b; do echo >$d/$USER && echo $d; done 2>/dev/null`
		for user, want := range map[string]string{
			"":     "app /srv\nown\nleft\nin\nhost\n/srv\n/workspace\n/workspace/a\n/workspace/a/b\n",
			"root": "root /srv\nown\nsecret\nleft\nin\nhost\n/srv\n/etc\n/data\n/workspace\n/workspace/a\n/workspace/a/b\n",
		} {
			if r := shell(t, sandbox, user, look); r.Stdout != want {
				t.Errorf("with the runtime %q, the user %q printed %q and %q, want %q", runtime, user, r.Stdout, r.Stderr, want)
			}
		}
		if _, err := os.Stat(filepath.Join(dir, "root")); err != nil {
			t.Errorf("with the runtime %q, root's file did not come back: %v", runtime, err)
		}
	}
}

func TestAWritableRootsUsersCanOpenTheirTerminalAgain(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const name = "localhost/sable-test-terminal:1"
	loadImage(t, name)
	sandbox := open(t, Options{}, sable.Spec{Image: name, WritableRoot: true})
	p, err := sandbox.Start(t.Context(), sable.Command{
		Argv: []string{"/bin/sh", "-c", "echo >/dev/stderr && sudo /bin/sh -c 'echo >/dev/stderr'"}, Terminal: &sable.TerminalSize{Rows: 24, Cols: 80},
	})
	must(t, err)
	r, err := p.Wait(t.Context())
	if err != nil || r.ExitCode != 0 {
		t.Errorf("got %+v and %v", r, err)
	}
}

func TestEveryWayToFillAWritableRootCounts(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const name = "localhost/sable-test-filled:1"
	loadImage(t, name)
	// 2 MiB, of a limit of one. The shell then runs on until it is stopped.
	const fill = `x=0123456789abcdef; for i in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17; do x=$x$x; done; echo $x >&3`
	for _, runtime := range []string{"", "runsc"} {
		for _, file := range []string{"/usr/deep/old", "/etc/hosts", "/data/new"} {
			sandbox := open(t, Options{Runtime: runtime}, sable.Spec{Image: name, WritableRoot: true, Limits: sable.Limits{Disk: 1 << 20}})
			if r := shell(t, sandbox, "root", "echo >>"+file); len(r.LimitsHit) > 0 {
				t.Errorf("with the runtime %q, the image counts: %v", runtime, r.LimitsHit)
			}
			if r := shell(t, sandbox, "root", "exec 3>>"+file+"; "+fill+"; while :; do :; done"); !slices.Contains(r.LimitsHit, sable.LimitDisk) {
				t.Errorf("with the runtime %q, filling %s gave %+v", runtime, file, r)
			}
			if runtime != "" { // which is dear
				break
			}
		}
	}
}

// Under runsc the guest cannot read the limits of such a process, by which it tells calls apart.
func TestATimeoutEndsAProcessWithMixedIDs(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	sandbox := open(t, Options{Runtime: "runsc"}, sable.Spec{WritableRoot: true, User: "root"})
	const leaves = "import os, time; left = open('/left', 'w'); os.seteuid(2000)\nif os.fork() == 0: os.setsid(); print(os.getpid(), file=left, flush=True)\ntime.sleep(900)"
	for limit := time.Second; bash(t, sandbox, "test -s /left").ExitCode != 0; limit *= 2 { // until the process has got that far
		r, err := sandbox.Exec(t.Context(), sable.Command{Argv: []string{"python3", "-c", leaves}, Options: sable.Options{Timeout: limit}})
		must(t, err)
		if r.Status != sable.StatusTimeout || r.SandboxLost {
			t.Fatalf("got %+v", r)
		}
	}
	prints(t, sandbox, "grep -s '^State:.[^Z]' /proc/$(</left)/status; echo ended", "ended\n")
}

func TestACopyOfAnImageIsMadeOnceAndGoesAfterItsSource(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const first, second = "localhost/sable-test-first:1", "localhost/sable-test-second:1"
	copies := func(id string) []string {
		return strings.Fields(cli(t, "images", "-q", "--filter=label="+labelSource+"="+id))
	}
	run := func(name string) string {
		var progress strings.Builder
		must(t, open(t, Options{}, sable.Spec{Image: name, WritableRoot: true, Progress: &progress}).Close())
		return progress.String()
	}
	id := loadImage(t, first)
	if said := run(first); len(copies(id)) == 0 {
		t.Skipf("this daemon needs no copy (%q)", said)
	}
	if said := run(first); said != "" || len(copies(id)) != 1 {
		t.Errorf("the second start said %q, and left the copies %s", said, copies(id))
	}
	cli(t, "rmi", first)
	other := loadImage(t, second)
	for _, earlier := range copies(other) { // from another run of this test
		cli(t, "rmi", earlier)
	}
	run(second)
	if len(copies(id)) != 0 || len(copies(other)) != 1 {
		t.Errorf("the image that is gone has the copies %s, and the other %s", copies(id), copies(other))
	}
}

func TestTheGuestRefusesToBeTheMachinesRoot(t *testing.T) {
	t.Parallel()
	b := &driver{}
	spec := sable.Spec{Image: testImage(t), WritableRoot: true}
	d, err := b.cache.get(t.Context(), "")
	must(t, err)
	if d.hasSecurity("rootless") || d.hasSecurity("userns") {
		t.Skip("this daemon's containers have a user namespace")
	}
	d.info.SecurityOptions = append(d.info.SecurityOptions, "name=userns")
	sandbox, err := sable.Open(t.Context(), backend.Only(b), spec)
	if err == nil {
		must(t, sandbox.Close())
	}
	if !errors.Is(err, sable.ErrUnsupported) || !strings.Contains(err.Error(), "userns-remap") {
		t.Errorf("got %v", err)
	}
}

func TestShiftingLeavesNothingToTheMachinesUsers(t *testing.T) {
	const capability, raw = "SCHILY.xattr.security.capability", "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	var source, shifted bytes.Buffer
	w := tar.NewWriter(&source)
	for _, h := range []tar.Header{
		{Name: "su", Mode: 0o4755, Uname: "root", Gname: "root"}, {Name: "far", Uid: 1 << 20, Gid: 65535}, {Name: "disk", Typeflag: tar.TypeBlock},
		{Name: "ping", Uid: 7, Gid: 8, PAXRecords: map[string]string{
			capability: raw, "SCHILY.xattr.user.a": "b", "SCHILY.xattr.trusted.overlay.opaque": "y", "SCHILY.xattr.system.posix_acl_access": "x",
		}},
	} {
		must(t, w.WriteHeader(&h))
	}
	must(t, w.Close())
	if err := shiftArchive(io.Discard, bytes.NewReader(source.Bytes()[:700])); err == nil {
		t.Error("half an archive passed for a whole one")
	}
	must(t, shiftArchive(&shifted, &source))

	type entry struct {
		uid, gid int
		mode     int64
		names    string
	}
	got := map[string]entry{}
	r := tar.NewReader(&shifted)
	for h, err := r.Next(); err == nil; h, err = r.Next() {
		got[h.Name] = entry{h.Uid - shift, h.Gid - shift, h.Mode, h.Uname + h.Gname}
		maps.DeleteFunc(h.PAXRecords, func(key, _ string) bool { return !strings.HasPrefix(key, "SCHILY") })
		want := map[string]string{capability: "\x01\x00\x00\x03" + raw[4:] + "\x00\x00\x00\x7f", "SCHILY.xattr.user.a": "b"}
		if h.Name == "ping" && !maps.Equal(h.PAXRecords, want) {
			t.Errorf("the attributes are %q, want %q", h.PAXRecords, want)
		}
	}
	if want := (map[string]entry{"su": {mode: 0o4755}, "far": {uid: 65534, gid: 65534}, "ping": {uid: 7, gid: 8}}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
