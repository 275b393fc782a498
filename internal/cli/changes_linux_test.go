package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/testing/testenv"
)

// reviewing gives a test a SABLE_HOME of its own, and a workspace that a shell line fills.
func reviewing(t *testing.T, line string) (dir string, host func(string) string) {
	t.Setenv("SABLE_HOME", t.TempDir())
	dir = t.TempDir()
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+rwX", dir).Run() })
	host = func(line string) string {
		t.Helper()
		cmd := exec.Command("bash", "-ec", "umask 022; export LC_ALL=C; "+line)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", line, err, out)
		}
		return string(out)
	}
	host(line)
	return dir, host
}

func changes(t *testing.T, status int, args ...string) ran {
	t.Helper()
	got := runCLI("", append([]string{"changes"}, args...)...)
	if got.status != status || strings.ContainsAny(got.stdout+got.stderr, "\x1b\r") {
		t.Fatalf("changes %q: want status %d and escaped text, got %+v", args, status, got)
	}
	return got
}

func hasAll(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("%s is not in\n%s", pattern, text)
		}
	}
}

func TestReviewFromRunToAudit(t *testing.T) {
	dir, host := reviewing(t, `echo old | tee mine edit; echo 'import os; os.system(open("edits").read())' > main.py`)
	err := os.WriteFile(dir+"/edits", []byte(`echo new | tee mine edit "$(printf '\033[2J\ncreated x')"; chmod +x edit; ln -s "$(printf '/\033]0;')" out; mkdir .git; touch .git/config`), 0o644)
	got := runCLI("", "run", "--workspace", dir, "--review", dir+"/main.py")
	id := strings.TrimSpace(changes(t, 0, "ls", "-q").stdout)
	if err != nil || got.status != 0 || got.stderr != "sable: 6 changes pending; see `sable changes diff "+id+"`, then apply or discard\n" {
		t.Fatalf("got %+v", got)
	}
	host("echo host > mine")
	hasAll(t, changes(t, 0, "ls").stdout, "^"+id+" .* pending +6 +"+dir+"$")
	hasAll(t, changes(t, 0, "ls", id[:6]).stdout,
		`^created +0644 +4 +- +"\\x1b\[2J\\ncreated x"$`, `^modified +0644>0755 +4 +- +edit$`, `^modified .* conflict +mine$`, `outward_link +out -> "/\\x1b\]0;"$`, `git +\.git/$`)
	var listed []struct{ Path, Change, Type, Flag, Host string }
	if err := json.Unmarshal([]byte(changes(t, 0, "ls", "--json", id).stdout), &listed); err != nil || fmt.Sprint(listed[4:]) != "[{mine modified file  conflict} {out created link outward_link unchanged}]" {
		t.Errorf("got %q, %v", listed, err)
	}
	got = changes(t, 0, "diff", id)
	hasAll(t, got.stdout, "^new mode 100755$", `^\+new$`)
	hasAll(t, got.stderr, `not shown: created \.git/`, "flagged outward_link: created out")

	hasAll(t, changes(t, 125, "apply", id, "nothing").stderr, "no pending change is at")
	hasAll(t, changes(t, 125, "apply", "0123x").stderr, "sable changes ls")
	got = changes(t, 1, "apply", id)
	hasAll(t, got.stdout+got.stderr, "^applied 3 changes", "refused: modified mine: it changed on the host", `refused: created \.git/`, "flagged outward_link", "3 changes still pending")
	changes(t, 125, "discard", id, "mine")
	hasAll(t, changes(t, 125, "discard", id, id[:2]).stderr, "too short")
	changes(t, 0, "discard", id)
	if got := host("cat mine edit; test ! -e .git") + changes(t, 0, "ls", "--json").stdout; got != "host\nnew\n[]\n" {
		t.Errorf("got %q", got)
	}
	hasAll(t, runCLI("", "audit", "show", id).stdout, `review: "(gate|copy)"`, "applying changes to "+dir, `^ +modified file "edit"$`, `refused: modified file "mine"`, "discarded changes")
	if got := runCLI("", "audit", "verify"); got.status != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestChangesOutliveACrashAndAKilledApply(t *testing.T) {
	dir, host := reviewing(t, "mkdir ro; for i in $(seq 100 300); do echo old > ro/$i; done; chmod 555 ro")
	const edits, list = "chmod u+w ro; for f in ro/*; do echo new > $f; done; rm ro/200; mkdir ro/200; echo new > ro/200/f; chmod u-w ro", `find . -printf '%p %m\n' | sort; grep -rh . | sort | uniq -c`
	other := t.TempDir()
	want := host("cp -a ro " + other + "; cd " + other + "; chmod --reference " + dir + " .; " + edits + "; " + list + "; chmod u+w ro")

	owner := exec.Command(testenv.CLI(), "exec", "--workspace", dir, "--review", "--timeout", "5m", "--", "bash", "-ec", edits+"; echo ready; sleep 300")
	out, _ := owner.StdoutPipe()
	if err := owner.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	running := runCLI("", "changes", "ls").stdout
	_ = owner.Process.Kill()
	_ = owner.Wait()
	if line != "ready\n" {
		t.Fatalf("got %q", line)
	}
	hasAll(t, running, " running +202 ")
	hasAll(t, changes(t, 0, "ls").stdout, " pending +202 ")
	id := strings.TrimSpace(changes(t, 0, "ls", "-q").stdout)

	// Each apply is killed once it has got this far, wherever it is by then.
	for _, reached := range []string{"ro/100", "ro/190"} {
		apply := exec.Command(testenv.CLI(), "changes", "apply", id)
		if err := apply.Start(); err != nil {
			t.Fatal(err)
		}
		for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
			if content, _ := os.ReadFile(filepath.Join(dir, reached)); string(content) != "old\n" {
				break
			}
		}
		_ = apply.Process.Kill()
		t.Log(apply.Wait())
	}
	changes(t, 0, "apply", id)
	if got := host(list); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	hasAll(t, changes(t, 0, "apply", id).stderr, "has no pending changes")
}

func TestRunSaysThatAChangeIsHeld(t *testing.T) {
	dir, host := reviewing(t, "true")
	got := runCLI("", "exec", "--workspace", dir, "--", "touch", ".envrc")
	host("test ! -e .envrc")
	hasAll(t, got.stderr, "^sable: 1 change pending; see `sable changes diff "+strings.TrimSpace(changes(t, 0, "ls", "-q").stdout))
}

func TestTheToolsSayThatChangesAreReviewed(t *testing.T) {
	dir, _ := reviewing(t, "true")
	got := runCLI("", "tools", "--workspace", dir, "--review").stdout
	if !strings.Contains(got, "you cannot apply them") || strings.Contains(got, "at once") || changes(t, 0, "ls", "-q").stdout != "" {
		t.Errorf("got %s", got)
	}
}

func TestADiffSaysWhatGitNeedsInASubfolder(t *testing.T) {
	testenv.Program(t, "git")
	dir, host := reviewing(t, "git init -q; mkdir sub; echo old > sub/edit")
	succeeds(t, "", "exec", "--workspace", dir+"/sub", "--review", "--json", "--", "sh", "-c", "echo new | tee edit made")
	id := strings.TrimSpace(changes(t, 0, "ls", "-q").stdout)
	_, flag, _ := strings.Cut(changes(t, 0, "diff", id).stderr, "unless it is given ")
	if got := host("cd sub; " + testenv.CLI() + " changes diff " + id + " 2>/dev/null | git apply " + flag + "cat edit made"); got != "new\nnew\n" {
		t.Errorf("with %q: got %q", flag, got)
	}
	host("git init -q sub")
	if strings.Contains(changes(t, 0, "diff", id).stderr, "subfolder") {
		t.Error("the top of a repository is taken for a subfolder")
	}
}
