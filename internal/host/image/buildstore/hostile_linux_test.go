package buildstore_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/native"
)

func commit(t *testing.T, spec sable.Spec, base, name, line string) error {
	spec.Limits = small
	_, err := sable.Build(t.Context(), native.New(), spec, build.Steps(base, build.Step{Run: &build.Run{Line: line}}), sable.BuildOptions{Tags: []string{name}})
	return err
}

func TestWhatHostileCodeLeavesIsCommittedOrRefused(t *testing.T) {
	base, outside := debian(t), t.TempDir()
	ok(t, os.WriteFile(outside+"/canary", []byte("safe"), 0o600))
	deep := func(levels int) string {
		return fmt.Sprintf(`perl -e 'chdir "/opt"; for (1..%d) { mkdir "d"; chdir "d" } open F, ">end"'`, levels)
	}
	ok(t, commit(t, sable.Spec{}, base, "hostile", fmt.Sprintf(`set -e
		attribute() { perl -e '$v = pack "H*", $ARGV[2]; exit !!syscall %d, $ARGV[0], $ARGV[1], $v, length $v, 0' "$@"; }
		rm /etc/issue; rm -r /etc/apt; mkdir /etc/apt; echo new >/etc/apt/only
		touch /etc/skel/new; mkdir /opt/moved
		for space in user trusted; do attribute /etc/skel $space.overlay.opaque 79 || true; attribute /opt/moved $space.overlay.redirect 2f657463 || true; done
		mknod /etc/passwd.gone c 0 0 || true; mknod /opt/disk b 8 0 || true; mkfifo /opt/fifo
		ln -s %[2]s /opt/out; ln -s ../../../../../../../..%[2]s/canary /opt/up
		cp /bin/true /opt/set-id; chmod 6755 /opt/set-id; ln /opt/set-id /opt/same
		cp /bin/true /opt/capable; attribute /opt/capable security.capability 0100000200040000000000000000000000000000
		truncate -s 8M /opt/holes; %[3]s`, unix.SYS_SETXATTR, outside, deep(1000))))
	ok(t, commit(t, sable.Spec{}, "hostile", "hostile", "rm /opt/out; mkdir /opt/out; echo changed >/opt/out/canary"))

	prints(t, sable.Spec{Image: "hostile", WritableRoot: true, User: "root"},
		`ls -A /etc/apt /opt/moved; test -e /etc/issue || test -e /opt/disk || echo gone; ls /etc/skel/.profile; stat -c '%a %F' /opt/set-id /opt/fifo; stat -c %s /opt/holes
		test /opt/same -ef /opt/set-id && find /opt/d -name end | wc -c; cat /opt/up 2>/dev/null`,
		"/etc/apt:\nonly\n\n/opt/moved:\ngone\n/etc/skel/.profile\n6755 regular file\n644 fifo\n8388608\n2009\n")
	if got, err := os.ReadFile(outside + "/canary"); string(got) != "safe" {
		t.Errorf("the canary is %q, %v", got, err)
	}
	names := make([]byte, 64<<10)
	ok(t, filepath.Walk(filepath.Join(os.Getenv("SABLE_HOME"), "images"), func(path string, info fs.FileInfo, err error) error {
		if err != nil { // a folder that is closed to an ordinary user
			return filepath.SkipDir
		}
		size, _ := unix.Llistxattr(path, names)
		listed := string(names[:max(size, 0)])
		if !info.IsDir() && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 || strings.Contains(listed, "capability") || strings.Contains(listed, "overlay") {
			t.Errorf("the host has %s, with the mode %v and the attributes %q", path, info.Mode(), listed)
		}
		return nil
	}))

	for line, want := range map[string]string{
		"truncate -s 8T /opt/holes":                           "give a larger Limits.Disk",
		"for i in 1 2 3 4 5; do truncate -s 8M /opt/$i; done": "give a larger Limits.Disk",
		"touch /etc/.wh.passwd":                               "stands for a deletion",
		deep(3000):                                            "is longer than",
	} {
		wantError(t, commit(t, sable.Spec{}, base, "refused", line), sable.ErrInvalid, want)
	}
	_, err := store(t).Acquire("refused")
	wantError(t, err, sable.ErrInvalid, "no such image")
}

func TestAnotherTenantsImageAndStepsDoNotExist(t *testing.T) {
	putShell(t, "shared")
	var progress log
	acme, other, name := sable.Spec{Tenant: "acme", Progress: &progress}, sable.Spec{Tenant: "other", Progress: &progress}, sable.TenantImage("acme", "app:1")
	const line = "echo ran; echo acme >/note"
	other.Image, acme.Image = name, name
	_, before := run(t, native.New(), other, "true")
	wantError(t, before, sable.ErrInvalid, "no such image")
	ok(t, commit(t, acme, "shared", name, line))
	prints(t, acme, "read -r note </note; echo $note", "acme\n")

	_, after := run(t, native.New(), other, "true")
	for _, err := range []error{after, commit(t, other, name, sable.TenantImage("other", "copy"), "true")} {
		wantError(t, err, sable.ErrInvalid, before.Error())
	}
	for _, taken := range []string{name, "shared"} {
		wantError(t, commit(t, other, "shared", taken, "true"), sable.ErrInvalid, "a tenant cannot name")
	}
	progress.take()
	ok(t, commit(t, other, "shared", sable.TenantImage("other", "app:1"), line))
	if got := progress.take(); !strings.Contains(got, "ran\n") {
		t.Errorf("the other tenant's step was not run: %q", got)
	}
}
