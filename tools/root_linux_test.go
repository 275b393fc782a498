package tools_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/tools"
)

// storeApp stores an image that has only a shell, and whose user app works in /srv/app.
func storeApp(t *testing.T) sable.Spec {
	img, err := mutate.Config(imagetest.Image(imagetest.Shell(), imagetest.Tar(
		"usr/", "etc/", "etc/passwd=root:x:0:0::/root:/bin/sh\napp:x:7:7::/srv:/bin/sh\n", "etc/motd=old\n",
		"srv/", "0755 7:7 srv/app/", "0644 7:7 srv/app/a=old\n", "0644 7:7 srv/app/same=same\n", "0755 7:7 srv/app/out/",
	)), v1.Config{User: "app", WorkingDir: "/srv/app", Env: []string{"PATH=/bin", "HOME=/srv/app", "NPM_CONFIG_PREFIX=/npm"}})
	if err != nil {
		t.Fatal(err)
	}
	store := exec.Command(testenv.CLI(), "image", "import", "-", "app")
	store.Stdin = bytes.NewReader(imagetest.Save(map[string]v1.Image{"app": img}))
	if out, err := store.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return sable.Spec{Image: "app", WritableRoot: true}
}

func (a *agent) described() (text string) {
	definitions, err := a.Definitions(a.t.Context())
	if err != nil {
		a.t.Fatal(err)
	}
	for _, d := range definitions {
		text += string(d.Anthropic())
	}
	return text
}

// sh runs a line in the agent's latest sandbox, since the image has no Bash for run_command.
func (a *agent) sh(line string, options sable.Options) *sable.Result {
	a.t.Helper()
	a.call("list_files")
	r, err := a.sandboxes[len(a.sandboxes)-1].Exec(a.t.Context(), sable.Command{Argv: []string{"/bin/sh", "-c", line}, Options: options})
	if err != nil {
		a.t.Fatal(err)
	}
	return r
}

func TestAnImagesUserAndWorkingDirectory(t *testing.T) {
	spec := storeApp(t)
	a := newAgent(t, spec)
	says(t, &tools.Output{Text: a.described()}, false, "working directory /srv/app.", "relative to /srv/app.", "You have sudo", `"user":{"type":"string"}`)
	is(t, a.call("read_file", "path", "a"), "old\n")
	is(t, a.call("write_file", "path", "./b", "content", "new\n"), "Wrote 4 bytes to /srv/app/b.")
	is(t, a.call("write_file", "path", "~/c", "content", "", "user", "root"), "Wrote 0 bytes to /root/c.")
	says(t, a.call("read_file", "path", "a", "user", "absent"), true, `no user "absent"`)

	r := a.sh("read b <b; echo $b >a; echo same >same; umask 77; echo $b >out/c; echo >/etc/other", sable.Options{User: "root", Collect: []string{"out/*"}})
	var changes []string
	for _, f := range r.Files {
		changes = append(changes, fmt.Sprintf("%s %s %q", f.Change, f.Path, f.Content))
	}
	if got := strings.Join(changes, ", "); got != `modified /srv/app/a "", created /srv/app/out/c "new\n"` || len(r.Truncated) > 0 {
		t.Errorf("got %s in %+v", got, r)
	}

	const variables = "echo $PWD $HOME $USER $LOGNAME ${PATH%%:*} $NPM_CONFIG_PREFIX"
	for user, want := range map[string]string{
		"":     "/srv/app /srv/app app app /srv/app/.local/bin /npm\n",
		"root": "/srv/app /root root root /root/.local/bin /npm\n",
		"user": "/srv/app /home/user user user /home/user/.local/bin /npm\n",
	} {
		spec.User = user
		if ofCall, ofSandbox := a.sh(variables, sable.Options{User: user}), newAgent(t, spec).sh(variables, sable.Options{}); ofCall.Stdout != want || ofSandbox.Stdout != want {
			t.Errorf("as %q a call has %q and a sandbox %q, want %q", user, ofCall.Stdout, ofSandbox.Stdout, want)
		}
	}

	if slices.ContainsFunc(r.Isolation.Weakened, func(w sable.Weakness) bool { return w.Guard == "users" }) {
		testenv.That(t, false, "root, or subordinate ids")
	}
	edit := []string{"path", "/etc/motd", "old_text", "old", "new_text", "new"}
	says(t, a.call("edit_file", edit...), true, `add "user": "root"`)
	says(t, a.call("edit_file", append(edit, "user", "root")...), false, "Replaced")
	if r := a.sh("echo >/etc/motd", sable.Options{}); r.Cause != sable.CauseNotRoot || !strings.Contains(r.Hint, "with sudo") {
		t.Errorf("got %+v", r)
	}
	const ofGit = `echo "fatal: Unable to create '/srv/app/.git/index.lock': Permission denied" >&2; exit 128`
	if r := a.sh(ofGit, sable.Options{}); r.Cause != sable.CauseNotRoot || !strings.Contains(r.Hint, "with sudo") {
		t.Errorf("got %+v", r)
	}
}

func TestTheDefaultUsersHomeIsTrackedOnRequest(t *testing.T) {
	spec := storeApp(t)
	spec.TrackHome = true
	const all = "/home/user/new /root/new /srv/app/new /srv/new"
	for user, want := range map[string]string{
		"root": "/home/user/new /root/new /srv/app/new",
		"app":  "/home/user/new /srv/app/new /srv/new",
		"4321": "/home/user/new /srv/app/new", // it has no home
	} {
		spec.User = user
		var got []string
		for _, f := range newAgent(t, spec).sh("for f in "+all+"; do echo >$f; done", sable.Options{User: "root"}).Files {
			got = append(got, f.Path)
		}
		slices.Sort(got)
		if strings.Join(got, " ") != want {
			t.Errorf("as %s got %q, want %s", user, got, want)
		}
	}
}

func TestAWorkspaceComesBeforeAnImagesWorkingDirectory(t *testing.T) {
	spec := storeApp(t)
	spec.Workspace = t.TempDir()
	a := newAgent(t, spec)
	is(t, a.call("write_file", "path", "b", "content", "b\n"), "Wrote 2 bytes to /workspace/b.")
	if _, err := os.Stat(spec.Workspace + "/b"); err != nil || a.sh("echo $PWD *", sable.Options{}).Stdout != "/workspace b\n" {
		t.Errorf("the work is not in the folder (%v)", err)
	}
}

func TestToolsOfferNoRootThatTheyLack(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	if text := a.described(); strings.Contains(text, "sudo") || strings.Contains(text, `"user":`) {
		t.Errorf("got %s", text)
	}
	says(t, a.call("read_file", "path", "/etc/passwd", "user", "root"), true, `there is no argument "user"`)
}

func TestAProjectsSettingsAreItsUsers(t *testing.T) {
	testenv.Program(t, "/usr/bin/git")
	for user, want := range map[string]string{"user": "/home/user /home/user/.cache", "root": "/root /home/user/.cache"} {
		a := newAgent(t, sable.Spec{Project: t.TempDir(), NoToolchains: true, WritableRoot: true, User: user})
		is(t, a.shell(`test -f ~/.config/git/config && touch ~/own && echo $HOME ${XDG_CACHE_HOME:-~/.cache}`), want)
		if r := a.sh("git config --system a.b c && git config a.b && git config gc.auto", sable.Options{User: "root"}); r.Stdout != "c\n0\n" {
			t.Errorf("got %+v", r)
		}
	}
}

func TestRootsPipHasTheProjectsCache(t *testing.T) {
	testenv.Slow(t)
	spec := sable.Spec{Project: t.TempDir(), NoToolchains: true, WritableRoot: true, User: "root"}
	first := newAgent(t, spec)
	testenv.That(t, first.sh("python3 -c 'import pip'", sable.Options{}).ExitCode == 0, "the system's pip")
	// pip names no folder if it refuses the one that it was given.
	if r := first.sh(`dir=$(python3 -m pip cache dir) && mkdir -p "$dir/wheels" && echo kept >"$dir/wheels/a"`, sable.Options{}); r.ExitCode != 0 || r.Stderr != "" {
		t.Fatalf("got %+v", r)
	}
	if r := first.sh("echo $PIP_CACHE_DIR", sable.Options{User: "user"}); r.Stdout != "\n" {
		t.Errorf("another user's pip is sent to %s", r.Stdout)
	}
	if first.sandboxes[0].Policy().Project.Caches {
		is(t, newAgent(t, spec).shell(`cat "$PIP_CACHE_DIR/wheels/a"`), "kept")
	}
}
