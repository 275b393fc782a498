package cli

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func hostShell(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func wantAll(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, which lacks %q", got, want)
		}
	}
}

// listing describes the folder that it is run in.
const listing = `find . -printf '%p %y %m %l\n' | LC_ALL=C sort`

func remoteCopyIsWhole(t *testing.T, id string) {
	t.Chdir(t.TempDir())
	t.Cleanup(func() { hostShell(t, "chmod -R u+w .") })
	hostShell(t, `mkdir -p repo/empty repo/sub repo/sealed; cd repo; odd=$(printf 'caf\351\n&=%%')
		echo a >sub/run; echo b >sealed/file; echo c >"$odd"; echo d >shared
		chmod 751 sub/run; chmod 666 shared; chmod 400 sealed/file; chmod 500 sealed; chmod 710 empty; chmod 750 .
		ln -s sub/run inside; ln -s sub folder; ln -s /etc/passwd outside; ln -s missing dangling; ln -s "$odd" to-odd`)
	want := hostShell(t, "cd repo; "+listing)
	const unwanted = `echo s >.env; echo s >sub/.env.local; echo s >a.pem; mkfifo a-pipe`
	leftOut := []string{"repo/.env, which is hidden", "repo/sub/.env.local, which is hidden", "repo/a.pem, which is hidden", "repo/a-pipe, which is a socket, a pipe"}
	inSandbox := func(script string) string { return succeeds(t, "", "exec", "--sandbox", id, "--", "sh", "-ec", script) }

	hostShell(t, "cd repo; "+unwanted+"; echo s >values; ln -s values .env.prod")
	got := runCLI("", "cp", "--hide", "*.pem", "repo", id+":")
	wantAll(t, got.stderr, append(leftOut, "repo/values, which is hidden")...)
	if inside := inSandbox("cd repo; " + listing); got.status != 0 || inside != want {
		t.Fatalf("copied in with %+v as\n%s\nwant\n%s", got, inside, want)
	}

	succeeds(t, "", "cp", "--hide", "*.pem", "repo", id+":") // over links and read-only entries

	inSandbox("cd repo; " + unwanted)
	got = runCLI("", "cp", "--hide", "*.pem", id+":repo", "back")
	wantAll(t, got.stderr, leftOut...)
	if back := hostShell(t, "cd back; "+listing); got.status != 0 || back != want {
		t.Errorf("copied out with %+v as\n%s\nwant\n%s", got, back, want)
	}

	succeeds(t, "", "cp", "--no-hide", "repo/sub", id+":all")
	succeeds(t, "", "cp", "repo/.env", id+":named")
	inSandbox("test -s all/.env.local; test -s named")

	hostShell(t, `mkdir js; cd js; printf 'a=b\n_authToken=secret\n' >.npmrc; echo secret >.netrc; ln .netrc twin; echo t >.env.example; echo l >.env.lifted`)
	wantAll(t, runCLI("", "cp", "--hide", "!.env.lifted", "js", id+":").stderr, "js/.npmrc as git has it or without its tokens", "js/twin, which is hidden")
	if got := inSandbox("cd js; ls -A; grep . .npmrc"); got != ".env.example\n.env.lifted\n.npmrc\na=b\n" {
		t.Errorf("copied in %s", got)
	}
	succeeds(t, "", "cp", id+":js", ".")
	hostShell(t, "grep -q secret js/.npmrc")
}

func remoteCopyGoesOn(t *testing.T, id string) {
	t.Chdir(t.TempDir())
	inSandbox := func(script string) string { return succeeds(t, "", "exec", "--sandbox", id, "--", "sh", "-ec", script) }
	inSandbox(`mkdir -p out/b-closed out/c-blind in/a-taken; echo z >out/z; cp out/z out/c-blind/lost; cp out/z out/a-closed
		chmod 0 out/a-closed out/b-closed; chmod 400 out/c-blind`)
	got := runCLI("", "cp", id+":out", ".")
	wantAll(t, got.stderr, "could not copy out/a-closed", "could not copy out/b-closed", "could not copy out/c-blind", "3 of the entries")
	if got.status != exitRefused || hostShell(t, "cat out/z") != "z\n" {
		t.Errorf("out: got %+v", got)
	}

	hostShell(t, "mkdir in; echo a >in/a-taken; echo z >in/z")
	got = runCLI("", "cp", "in", id+":")
	wantAll(t, got.stderr, "could not copy in/a-taken", "is a directory")
	if got.status != exitRefused || inSandbox("cat in/z") != "z\n" {
		t.Errorf("in: got %+v", got)
	}
}

// A link that one copy leaves is not followed by the next.
func remoteCopyFollowsNoLink(t *testing.T, id string) {
	t.Chdir(t.TempDir())
	hostShell(t, "mkdir canary; echo kept >canary/file")
	succeeds(t, "", "exec", "--sandbox", id, "--", "sh", "-ec",
		"mkdir -p first second/a; ln -s canary first/a; ln -s canary/file first/b; echo lost >second/a/file; echo lost >second/b")
	succeeds(t, "", "cp", id+":first/.", ".")
	for _, source := range []string{"second/.", "second/a", "second/b"} {
		if got := runCLI("", "cp", id+":"+source, "."); got.status != exitRefused || !strings.Contains(got.stderr, "in the way") {
			t.Errorf("%s: got %+v", source, got)
		}
	}
	if got := hostShell(t, "cat canary/*"); got != "kept\n" {
		t.Errorf("the canary is %q", got)
	}
}

func remoteCopyKeepsModeZero(t *testing.T, id string) {
	if os.Geteuid() != 0 {
		t.Skip("only root can read what has mode 000")
	}
	t.Chdir(t.TempDir())
	hostShell(t, "mkdir -p zero/folder; echo a | tee zero/file zero/folder/inner; chmod 0 zero/file zero/folder")
	succeeds(t, "", "cp", "zero", id+":")
	succeeds(t, "", "cp", "zero/file", id+":alone")
	if got := succeeds(t, "", "exec", "--sandbox", id, "--", "stat", "-c", "%a", "zero/file", "zero/folder", "alone"); got != "0\n0\n0\n" {
		t.Errorf("the modes are %q", got)
	}
}
