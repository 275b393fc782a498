//go:build unix

package mounts

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/workspace/policy"
)

// lay runs a shell line in a new folder, which becomes the working directory.
func lay(t *testing.T, line string) string {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	t.Chdir(dir)
	if out, err := exec.Command("sh", "-ec", line).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func workspace(dir string) Request { return Request{Host: dir, Guest: "/workspace", Writable: true} }

// wantJudged takes each path after what the code is to find there: hidden, read-only or plain.
func wantJudged(t *testing.T, all Policy, want ...string) {
	t.Helper()
	planned, err := Plan([]Request{workspace("w")}, all)
	if err != nil {
		t.Fatal(err)
	}
	hidden := planned[0].Hidden()
	defer hidden.Close()
	for _, line := range want {
		_, rel, _ := strings.Cut(line, " ")
		got, place := "plain ", hidden.policy.Judge(rel, 0)
		if place.Sight == policy.Hidden {
			got = "hidden "
		} else if place.Rule == policy.ReadOnly {
			got = "read-only "
		}
		if got+rel != line {
			t.Errorf("with %q, got %q, want %q", all.Hide, got+rel, line)
		}
	}
}

func TestNoLinkInAWritableMountLeadsToASource(t *testing.T) {
	lay(t, "mkdir -p w/real private; ln -s ../private w/data; ln -s w/data hop; ln -s w alias")
	for host, refused := range map[string]bool{"w/data": true, "hop": true, "alias/data/": true, "w/real": false, "alias/real": false, "private": false} {
		if _, err := Plan([]Request{workspace("alias"), {Host: host, Guest: "/data"}}, Policy{}); errors.Is(err, errdefs.ErrInvalid) != refused {
			t.Errorf("%s: got %v", host, err)
		}
	}
}

func TestLinksToProtectedPathsAreProtected(t *testing.T) {
	lay(t, "mkdir w v1; touch v1/guest w/secret; ln -s ../v1 w/current; ln -s secret w/.env")
	wantJudged(t, Policy{Protect: []string{"w/current/guest", "w/absent", ""}, Hide: []string{".env"}}, "hidden .env", "read-only current", "hidden secret", "plain other")
}

func TestASecondMountHidesWhatALinkAroundItDoes(t *testing.T) {
	lay(t, "mkdir -p w/conf; touch w/conf/real w/conf/open; ln -s conf/real w/.env")
	planned, err := Plan([]Request{workspace("w"), {Host: "w/conf", Guest: "/c"}}, Policy{Hide: policy.DefaultHide()})
	if err != nil || !planned[0].Hides("real") || planned[0].Hides("open") {
		t.Errorf("got %+v, %v", planned, err)
	}
}

func TestEverySpellingOfAHiddenPath(t *testing.T) {
	dir := lay(t, "mkdir -p w/keys; touch w/keys/id w/id.pub")
	for _, glob := range []string{"id", "keys/id", "./keys/*", "**/id", "/workspace/keys/id", "w/keys/id", dir + "/w/keys/id"} {
		wantJudged(t, Policy{Hide: []string{glob}}, "hidden keys/id", "plain id.pub")
	}
}

func TestAPythonEnvironmentThatASandboxWrote(t *testing.T) {
	dir := lay(t, "mkdir -p env/bin env/lib piped/bin; ln -s /bin/sh env/bin/python; ln -s /bin/sh piped/bin/python; mkfifo piped/pyvenv.cfg; echo 'home = /usr/bin' > env/pyvenv.cfg")
	if python, err := FindPython(dir+"/piped/bin/python", Policy{}); err != nil || python.Venv {
		t.Errorf("with a pipe for its pyvenv.cfg: %+v, %v", python, err)
	}
	python, err := FindPython(dir+"/env/bin/python", Policy{})
	if err != nil || !python.Venv {
		t.Fatalf("got %+v, %v", python, err)
	}
	for _, host := range []string{"env", "env/lib"} {
		if _, err := Plan([]Request{workspace(host)}, Policy{Python: python}); err == nil || !strings.Contains(err.Error(), "read-only") {
			t.Errorf("%s, writable: %v", host, err)
		}
	}
	if err := errors.Join(os.Remove("env/bin/python"), os.WriteFile("env/bin/python", []byte("\x7fELF"), 0o755), os.WriteFile("env/pyvenv.cfg", []byte("home = "+dir+"/piped/bin"), 0o644)); err != nil {
		t.Fatal(err)
	}
	if python, err := FindPython(dir+"/env/bin/python", Policy{}); err == nil {
		t.Errorf("a folder that is no Python installation is exposed: %+v", python)
	}
}

func TestAPythonEnvironmentsSubfoldersAreSearched(t *testing.T) {
	dir := lay(t, "mkdir -p bin app var/run; ln -s /bin/sh bin/python; echo 'home = /usr/bin' > pyvenv.cfg; touch app/.env; mkfifo var/run/control")
	python, err := FindPython(dir+"/bin/python", Policy{Hide: policy.DefaultHide()})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := python.Mounts[0].Masks, []Mask{{Path: "app/.env"}, {Path: "var/run/control"}}; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestASocketAmongPackagesIsHidden(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux lists its sockets")
	}
	dir := lay(t, "mkdir bin lib; ln -s /bin/sh bin/python; echo 'home = /usr/bin' > pyvenv.cfg")
	for _, name := range []string{"/lib/s", "/lib/old"} {
		listener, err := net.Listen("unix", dir+name)
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
	}
	// The kernel still lists this name, which is now a plain file's.
	if err := errors.Join(os.Remove("lib/old"), os.WriteFile("lib/old", nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	python, err := FindPython(dir+"/bin/python", Policy{})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := python.Mounts[0].Masks, []Mask{{Path: "lib/s"}}; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
