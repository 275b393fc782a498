//go:build linux

package filesync_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/filesync"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/testing/testenv"
)

// host runs a line in the host's folder.
func (p *pair) host(line string) string {
	p.t.Helper()
	cmd := exec.Command("sh", "-ec", line)
	cmd.Dir, cmd.Env = p.near, []string{"PATH=" + p.path, "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v: %s", line, err, out)
	}
	return string(out)
}

// lists runs a line that must succeed, and compares the paths and flags in its result.
func (p *pair) lists(line, want string) {
	p.t.Helper()
	r := p.sh(line)
	var all []string
	for _, f := range r.Files {
		all = append(all, strings.TrimSpace(strings.TrimPrefix(f.Path, "/workspace/")+" "+f.Flag))
	}
	if got := strings.Join(all, ", "); r.Status != sable.StatusOK || got != want {
		p.t.Errorf("%s: %s with %q, want %q; %s%s", line, r.Status, got, want, r.Stderr, r.Hint)
	}
}

// openRepository commits the files.
func openRepository(t *testing.T, files ...string) *pair {
	testenv.Program(t, "git")
	p := open(t, files...)
	p.host("git init -qb main; git config user.name a; git config user.email a@example.com; git add -f .; git commit -qm first")
	return p
}

func TestWhatIsHiddenNeverArrives(t *testing.T) {
	p := open(t, "app/.env", "secret", ".env.example", "template", ".aws/credentials", "secret", "real", "secret", "plain", "plain")
	p.host("mv app moved; echo secret > .env.new; ln .aws/credentials twin; ln -s real .netrc; printf 'a=b\n_authToken=secret\n' > .npmrc")
	p.prints("grep -r secret .; ls -A . moved; grep . .npmrc", ".:\n.env.example\n.npmrc\nmoved\nplain\n\nmoved:\na=b\n")
	p.host("ln plain .env")
	p.prints("ls", "moved\n")
}

func TestAnEditorsTemporaryFileIsNotPushed(t *testing.T) {
	p := open(t, ".env", "secret")
	saver := exec.Command("sh", "-c", "while :; do sed -i s/x/y/ .env; cp .env saving; mv saving .env; done")
	saver.Dir = p.near
	must(t, saver.Start())
	defer func() { _, _ = saver.Process.Kill(), saver.Wait() }()
	for range 4 {
		p.prints("ls -A", "")
	}
}

func TestTheCodesOwnSecretIsHeld(t *testing.T) {
	p := open(t, ".env", "secret", ".env.example", "template\n")
	p.lists("cp .env.example .env; echo own > prod.env", ".env held, prod.env held")
	p.host("echo secret again > .env")
	p.prints("cat .env prod.env", "template\nown\n")
	p.kept(".env", "+template")
	if refused := p.apply(p.ID()); !slices.Equal(refused, []string{".env"}) {
		t.Errorf("apply refused %q", refused)
	}
	p.hostHas(".env", "secret again\n")
	p.hostHas("prod.env", "own\n")
	p.prints("cat .env prod.env", "template\nown\n")
}

func TestAHeldChangeWaitsAndIsNoFailure(t *testing.T) {
	p := open(t, ".vscode/tasks.json", "old", "code", "old", "script", "echo run\n")
	p.lists("printf new > .vscode/tasks.json; printf new > code; mv script .envrc", ".envrc held, .vscode/tasks.json held, code, script held")
	p.hostHas(".vscode/tasks.json", "old")
	p.hostHas("code", "new")
	p.hostHas("script", "echo run\n")
	p.prints("cat .vscode/tasks.json; ls", "newcode\n")
	if refused := p.apply(p.ID()); refused != nil {
		t.Errorf("apply refused %q", refused)
	}
	p.hostHas(".vscode/tasks.json", "new")

	p.lists("rm -r .vscode", ".vscode/tasks.json held")
	p.host("echo host > .vscode/later")
	p.prints("ls -A", ".envrc\ncode\n")
	must(t, review.Discard(p.ID(), unrecorded))
	p.prints("ls .vscode", "later\ntasks.json\n")

	p.lists("cp .envrc /tmp; echo more >> .envrc", ".envrc held")
	p.sh("cp /tmp/.envrc .")
	p.nothingIsPending()
}

func TestAFolderStaysOnTheHostForWhatIsHiddenInIt(t *testing.T) {
	p := open(t, "app/deep/.env", "secret", "app/code", "code")
	p.lists("mv app moved", "app/code, moved/code")
	p.hostHas("app/*/*", "secret")
	p.prints("ls", "moved\n")
	p.host("echo later > app/deep/later")
	p.prints("cat app/deep/*", "later\n")
}

func TestATrackedSecretHasItsCommittedContent(t *testing.T) {
	p := openRepository(t, ".env.test", "committed\n", "code", "old\n")
	p.host("echo secret > .env.test")
	p.prints("cat .env.test; git status --short", "committed\n")
	p.lists("rm .env.test", ".env.test held")
	p.prints("ls -A; git checkout -q .", ".git\ncode\n")
	p.hostHas(".env.test", "secret\n")
	p.nothingIsPending()
}

func TestGitWorksInACopy(t *testing.T) {
	p := openRepository(t, "code", "one\n")
	p.lists("echo two >> code; git commit -qam second", ".git/refs/heads/main, code")
	for _, line := range []string{
		"git checkout -qb side HEAD~; echo side > side; git add side; git commit -qm side",
		"git rebase -q main",
		"echo edit >> code; git stash -q",
		"git stash pop -q; git commit -qam edit; git gc -q",
		"git checkout -q main; git merge -q side; git branch -qd side",
	} {
		if r := p.sh("set -e; " + line); r.Status != sable.StatusOK {
			t.Fatalf("%s: %s%s", line, r.Stderr, r.Hint)
		}
	}
	if got := p.host("git fsck --no-dangling; git status --short; git log --format=%s; git branch"); got != "edit\nside\nsecond\nfirst\n* main\n" {
		t.Errorf("the host has %s", got)
	}
	p.host("git commit -q --allow-empty -m host")
	p.prints("git fsck --no-dangling; git log -1 --format=%s", "host\n")
	p.nothingIsPending()
}

func TestGitsConfigIsPrivateAndAHookIsHeld(t *testing.T) {
	p := openRepository(t, "code", "one\n")
	p.host("git remote add origin https://me:secret@example.com/r; git config core.hooksPath tools/hooks")
	p.lists("git config core.pager own; mkdir -p tools/hooks; echo x | tee .git/hooks/pre-commit > tools/hooks/pre-push; touch .git/index.lock",
		".git/config private, .git/hooks/pre-commit git, tools/hooks/pre-push held")
	p.host("git config user.name other; git add .; ! grep own .git/config; [ ! -e .git/hooks/pre-commit -a ! -e tools/hooks ]")
	p.prints("git config core.pager; grep secret .git/config", "own\n")
	if refused := p.apply(p.ID()); !slices.Equal(refused, []string{".git/hooks/pre-commit"}) {
		t.Errorf("apply refused %q", refused)
	}
	if refused := p.apply(p.ID(), ".git/hooks/pre-commit"); refused != nil {
		t.Errorf("by name, apply refused %q", refused)
	}
	p.hostHas(".git/hooks/pre-commit", "x\n")
}

func TestAHookDoesNotLandInARepositoryThatTheHostHasJustMade(t *testing.T) {
	p := open(t)
	filesync.Write(t, p.far, ".git/hooks/pre-commit", "evil")
	filesync.Write(t, p.near, ".git/hooks/README", "trusted")
	must(t, p.Close())
	p.hostHas(".git/hooks/*", "trusted")
}

// during runs a line in the sandbox, and another on the host before that call has ended.
func (p *pair) during(line, onHost string) *sable.Result {
	p.t.Helper()
	call, err := p.Start(p.t.Context(), sable.Command{Argv: []string{"sh", "-c", "until [ -e /tmp/go ]; do sleep 0.01; done; rm /tmp/go; " + line}})
	must(p.t, err)
	p.host(onHost)
	must(p.t, p.WriteFile(p.t.Context(), "/tmp/go", nil))
	r, err := call.Wait(p.t.Context())
	must(p.t, err)
	return r
}

func TestTheHostsWritesAreNotTheCodes(t *testing.T) {
	var log events
	p := openWith(t, sable.Spec{Recorder: &log}, "gone", "x")
	p.sh("true")
	p.host("echo host > before")
	if r := p.during("cat during", "echo host > during; rm gone; head -c 3M /dev/zero > large"); r.Status != sable.StatusOK || r.Stdout != "host\n" || len(r.Files) > 0 {
		t.Errorf("got %s and %q with %+v", r.Status, r.Stdout, r.Files)
	}
	p.lists("rm during", "during")
	must(t, p.Close())
	for _, e := range log.all {
		if len(e.Files) > 0 && (len(e.Files) > 1 || e.Files[0].Change != "deleted") {
			t.Errorf("the log has %+v", e.Files)
		}
	}
}

func TestAnIndexThatOnlyHasNewTimesIsNoConflict(t *testing.T) {
	p := openRepository(t, "code", "one\n", "other", "x")
	p.sh("true")
	far := "GIT_CONFIG_GLOBAL=/dev/null git -C " + p.far
	p.host("echo two > " + p.far + "/code; " + far + " add code; touch -d yesterday other; git status")
	p.prints("git status --short", "M  code\n")
	p.host("touch -d 2001-01-01 " + p.far + "/code; " + far + " status; echo y > other; git add other")
	p.prints("git status --short", "M  code\nM  other\n")
	if got := p.host("git status --short; ls .git/index*"); got != "M  code\nM  other\n.git/index\n" {
		t.Errorf("the host has %s", got)
	}
}
