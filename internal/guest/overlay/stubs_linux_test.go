package overlay

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestMountPointsAreNoChange(t *testing.T) {
	for code, want := range map[string]string{
		"true":                "",
		"touch srv/app/new":   "srv/ srv/app/ srv/app/new",
		"chmod 700 srv/app":   "srv/ srv/app/",
		"touch srv/app/a/new": "srv/ srv/app/ srv/app/a/ srv/app/a/new",
		"echo x > etc/secret": "etc/ etc/secret",
	} {
		dir := t.TempDir()
		run := func(line string) {
			if out, err := exec.Command("sh", "-ec", `umask 022; cd "$0"; `+line, dir).CombinedOutput(); err != nil {
				t.Fatalf("%s: %v: %s", line, err, out)
			}
		}
		run("mkdir -p srv/app/a/b etc; touch etc/secret") // the kernel has copied up the image's srv/app and etc
		top, err := os.Open(dir)
		if err != nil {
			t.Fatal(err)
		}
		upper := &Upper{Dir: int(top.Fd())}
		upper.SetStubs([]string{"/srv/app/a", "/srv/app/a/b", "/etc/secret"})
		run(code)
		var layer bytes.Buffer
		if err := errors.Join(upper.Pack(&layer), top.Close()); err != nil {
			t.Fatal(err)
		}
		var names []string
		archive := tar.NewReader(&layer)
		for h, err := archive.Next(); err == nil; h, err = archive.Next() {
			names = append(names, h.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("after %s the layer has %q, want %q", code, got, want)
		}
	}
}
