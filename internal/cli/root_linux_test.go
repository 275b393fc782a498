package cli

import (
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// With one id every user is root, so these tests tell users apart by their variables.

func TestAUserOnTheCommandLine(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	config := batchFile(t, t.TempDir(), "sable.yaml", "templates: {default: {writable_root: true, user: root}}")
	for flags, want := range map[string]string{
		"--config " + config + " --writable-root=false": "user /home/user\n",
		"--config " + config + " -u user":               "user /home/user\n",
		"--config " + config:                            "root /root\n",
	} {
		if got := succeeds(t, "", append(strings.Fields("exec --no-audit "+flags+" -- sh -c"), "echo $USER $HOME")...); got != want {
			t.Errorf("%s: got %q", flags, got)
		}
	}
	if got := runCLI("", "exec", "-u", "root", "--writable-root=false", "--", "id"); got.status != 125 || !strings.Contains(got.stderr, "--writable-root") {
		t.Errorf("got %+v", got)
	}

	succeeds(t, "", "exec", "-u", "root", "--", "mkdir", "/new")
	listed := succeeds(t, "", "audit", "ls")
	if !strings.Contains(listed, "as root: mkdir /new") {
		t.Fatalf("the list is %s", listed)
	}
	_, row, _ := strings.Cut(listed, "\n")
	if shown := succeeds(t, "", "audit", "show", strings.Fields(row)[2]); !strings.Contains(shown, "root: writable, with the user root") || !strings.Contains(shown, "    user: root") {
		t.Errorf("the call is shown as %s", shown)
	}

	const jobs = `{"id": 1, "language": "bash", "code": "echo $USER"}` + "\n" + `{"id": 2, "language": "bash", "code": "echo $USER", "user": "root"}`
	if results := jobResults(t, succeeds(t, jobs, "batch", "--writable-root", "-")); results["1"].Stdout != "user\n" || results["2"].Stdout != "root\n" {
		t.Errorf("got %+v", results)
	}
}

func TestAUserOnAServer(t *testing.T) {
	testenv.Slow(t)
	useServer(t, "templates: {default: {strict: false, writable_root: true, pool: 0}}")
	if made := succeeds(t, "", "create", "--json", "--writable-root=false"); !strings.Contains(strings.ReplaceAll(made, " ", ""), `"writable_root":false`) {
		t.Errorf("got %s", made)
	}
	id := strings.TrimSpace(succeeds(t, "", "create", "-u", "nobody"))
	succeeds(t, "kept\n", "cp", "-u", "root", "-", id+":/root/a")
	got := succeeds(t, "", "exec", "--sandbox", id, "--", "printenv", "USER") + succeeds(t, "", "exec", "--sandbox", id, "-u", "root", "--", "printenv", "USER") +
		succeeds(t, "", "run", "--sandbox", id, "-u", "user", "--lang", "bash", "-c", "echo $USER") + succeeds(t, "", "cp", "-u", "root", id+":/root/a", "-")
	if got != "nobody\nroot\nuser\nkept\n" {
		t.Errorf("got %q", got)
	}
}
