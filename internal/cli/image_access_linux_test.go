package cli

import (
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
)

// CI runs this as root, and as an ordinary user who owns both the store and the code's uid.
func TestAnImagesModesHoldAgainstTheCode(t *testing.T) {
	put := func(name string, entries ...string) {
		archive := imagetest.Save(map[string]v1.Image{name: imagetest.Image(imagetest.Shell(), imagetest.Tar(entries...))})
		if got := runCLI(string(archive), "image", "import", "-", name); got.status != 0 {
			t.Fatal(got)
		}
		t.Cleanup(func() { runCLI("", "image", "rm", name) })
	}
	put("modes", "0600 0:0 top=1\n", "0640 0:42 etc/shadow=1\n", "0600 0:0 etc/passwd=1\n", "0700 7:7 home/user/", "0700 0:0 var/tmp/", "0700 0:0 tmp/",
		"0700 0:0 root/", "root/key=1\n", "0700 0:0 opt/closed/", "opt/closed/key=1\n", "0600 1000:1000 opt/own=1\n", "0640 0:1000 opt/group=1\n",
		"0711 0:0 opt/passage/", "opt/passage/open=1\n", "opt/passage/inner/", "4711 0:0 opt/run-only=1", "0744 0:0 opt/text=1\n")
	put("closed", "0700 0:0 etc/", "etc/shadow=1\n", "0700 0:0 home/", "0700 0:0 var/", "0700 0:0 root/", "0700 0:0 ./")
	shared := t.TempDir()
	if err := os.Chmod(shared, 0o755); err != nil {
		t.Fatal(err)
	}
	const probe = `for f in /top /etc/shadow /etc/passwd /root/key /opt/closed/key /opt/own /opt/group /opt/passage/open /opt/run-only /opt/text; do
		true <$f && echo read $f; done 2>/dev/null
		for d in /opt/closed /opt/passage /opt/passage/mount /root/a/mount; do cd $d && echo enter $d *; done 2>/dev/null
		for d in /opt/passage/inner /root /root/a; do true >$d/new && echo write $d; done 2>/dev/null
		[ -x /opt/text ] && echo run; echo >/home/user/a >/tmp/a >/var/tmp/a`
	for _, backend := range []string{"native", "gvisor"} {
		t.Run(backend, func(t *testing.T) {
			if backend == "gvisor" {
				testenv.Program(t, "runsc")
			}
			for name, want := range map[string]string{
				"modes":  "read /etc/passwd,read /opt/own,read /opt/group,read /opt/passage/open,read /opt/text,enter /opt/passage *,enter /opt/passage/mount *,enter /root/a/mount *,",
				"closed": "read /etc/passwd,enter /opt/passage inner mount,enter /opt/passage/mount *,enter /root/a/mount *,",
			} {
				got := runCLI("", "exec", "--timeout=5m", "--backend", backend, "--image", name, "-v", shared+":/root/a/mount:ro",
					"-v", shared+":/opt/passage/inner/mount:ro", "-v", shared+":/opt/passage/mount:ro", "--", "/bin/sh", "-c", probe)
				if got.status != 0 || strings.ReplaceAll(got.stdout, "\n", ",") != want {
					t.Errorf("%s: got %+v, want %q", name, got, want)
				}
			}
		})
	}
}
