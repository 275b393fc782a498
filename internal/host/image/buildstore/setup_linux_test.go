package buildstore_test

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
	"github.com/sable/sable/process"
)

const readNote = "read -r note </note; echo $note"

// wantRuns checks how many commands have printed "ran" since the last look.
func wantRuns(t *testing.T, progress *log, want int) {
	t.Helper()
	if got := progress.take(); strings.Count(got, "\nran\n") != want {
		t.Errorf("want %d commands to have run, and got %q", want, got)
	}
}

func TestSetupRunsOnceForEachBaseAndList(t *testing.T) {
	testenv.Slow(t)
	putShell(t, "base", "from=one\n")
	var progress log
	spec := sable.Spec{Image: "base", Progress: &progress, Env: map[string]string{"OWN": "leaked"}, Setup: []string{"read -r from </from; echo $from$OWN >/note; echo ran"}}
	var starts sync.WaitGroup
	for _, tenant := range []string{"", "acme", "other"} {
		spec := spec
		spec.Tenant = tenant
		starts.Go(func() { prints(t, spec, readNote, "one\n") })
	}
	starts.Wait()
	wantRuns(t, &progress, 1)
	prints(t, spec, readNote, "one\n")
	if got := progress.take(); got != "" {
		t.Errorf("a cached image was built again: %q", got)
	}

	pool, err := sable.NewPool(t.Context(), native.New(), spec, sable.PoolOptions{Size: 1})
	ok(t, err)
	defer pool.Close() //nolint:errcheck // the tests of pools check that
	for _, from := range []string{"one\n", "two\n"} {
		putShell(t, "base", "from="+from)
		if got, err := run(t, pool.Backend(), spec, readNote); got != from || err != nil {
			t.Errorf("the pool gave %q, %v; want %q", got, err, from)
		}
	}
	wantRuns(t, &progress, 1)

	spec.Setup = append(spec.Setup, "echo three >/note; echo ran")
	prints(t, spec, readNote, "three\n")
	wantRuns(t, &progress, 1)
}

func TestWhatCannotBeBuiltIsRefused(t *testing.T) {
	putShell(t, "bare")
	apt := func(image string, names ...string) sable.Spec {
		return sable.Spec{Image: image, Packages: sable.Packages{Apt: names}}
	}
	for want, spec := range map[string]sable.Spec{
		"Packages.Apt cannot change the host image; name an Image": apt("", "jq"),
		"Setup cannot change the host image":                       {Image: "host", Setup: []string{"true"}},
		"needs an image that has apt":                              apt("bare", "jq"),
		`"jq; id" is not a package`:                                apt("bare", "jq; id"),
		`"-oAPT::x=y" is not a package`:                            apt("bare", "-oAPT::x=y"),
		`"bash-" is not a package`:                                 apt("bare", "bash-"),
		`"./x.deb" is not a package`:                               apt("bare", "./x.deb"),
		"setup: echo why; exit 3: it ended with status 3":          {Image: "bare", Setup: []string{"echo why; exit 3"}},
	} {
		_, err := run(t, native.New(), spec, "true")
		wantError(t, err, sable.ErrInvalid, want)
	}
	_, err := run(t, process.New(), apt("bare", "jq"), "true")
	wantError(t, err, sable.ErrUnsupported, "needs a back end that builds images")
}

// serveRepository serves the package greeter, whose script asks for a page of the host elsewhere.test as it is installed.
func serveRepository(t *testing.T) (port string) {
	dir, tree := t.TempDir(), t.TempDir()
	const control = "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: greets\n"
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	_, port, _ = net.SplitHostPort(server.Listener.Addr().String())
	for name, content := range map[string]string{
		"DEBIAN/control": control, "usr/bin/greet": "#!/bin/sh\necho hello\n",
		"DEBIAN/postinst": "#!/bin/sh\n/usr/lib/apt/apt-helper -o Acquire::Retries=0 download-file http://elsewhere.test:" + port + "/Packages /tmp/reached || rm -f /tmp/reached\n",
	} {
		file := filepath.Join(tree, name)
		ok(t, os.MkdirAll(filepath.Dir(file), 0o755))
		ok(t, os.WriteFile(file, []byte(content), 0o755))
	}
	pack := exec.Command("sh", "-c", `chmod -R 755 "$1" && "$0" -Znone --root-owner-group --build "$1" "$2"`, testenv.Program(t, "dpkg-deb"), tree, dir+"/greeter.deb")
	if out, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	deb, err := os.ReadFile(dir + "/greeter.deb")
	ok(t, err)
	ok(t, os.WriteFile(dir+"/Packages", fmt.Appendf(nil, "%sFilename: greeter.deb\nSize: %d\nSHA256: %x\n", control, len(deb), sha256.Sum256(deb)), 0o644))
	return port
}

func TestAptReachesOnlyItsSources(t *testing.T) {
	base, port := debian(t), serveRepository(t)
	ok(t, commit(t, sable.Spec{}, base, "sourced", "echo 'deb [trusted=yes] http://apt.test:"+port+"/ ./' >/etc/apt/sources.list.d/own.list"))
	var progress log
	spec := sable.Spec{
		Image: "sourced", Progress: &progress, Packages: sable.Packages{Apt: []string{"greeter"}}, Setup: []string{"greet >/note"},
		Network: sable.Network{AllowHosts: []string{"elsewhere.test:" + port}, AddHosts: []string{"apt.test:127.0.0.1", "elsewhere.test:127.0.0.1"}},
	}
	fetch := "/usr/lib/apt/apt-helper -o Acquire::Retries=0 download-file http://$host:" + port + "/Packages /tmp/$host >/dev/null 2>&1"
	prints(t, spec, "greet; cat /note; ls /tmp /var/lib/apt/lists; for host in apt.test elsewhere.test; do "+fetch+" && echo $host; done; true",
		"hello\nhello\n/tmp:\n\n/var/lib/apt/lists:\nelsewhere.test\n")
	if got := progress.take(); !strings.Contains(got, "ask the operator for Packages.AllowHosts") {
		t.Errorf("the denial has no remedy: %s", got)
	}

	spec.Packages.Apt = []string{"gr..ter"}
	_, err := run(t, native.New(), spec, "true")
	wantError(t, err, sable.ErrInvalid, "Unable to locate package gr..ter")
	wantError(t, err, sable.ErrInvalid, "Even after an update")
}
