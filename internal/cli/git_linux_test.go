package cli

import (
	"os"
	"testing"

	"github.com/sable/sable/internal/testing/gittest"
	"github.com/sable/sable/internal/testing/testenv"
)

// asAnn gives the user a global git config.
func asAnn(t *testing.T) {
	home := gittest.Folder(t, `printf '[user]\nname = Ann\nemail = ann@example.com\n[core]\nexcludesFile = ~/ignore\n[alias]\nmine = status\n' > .gitconfig; echo '*.log' > ignore`)
	t.Setenv("SABLE_HOME", t.TempDir())
	t.Setenv("HOME", home)
	t.Setenv("GIT_CONFIG_GLOBAL", home+"/.gitconfig")
}

func gitInside(t *testing.T, script string, flags ...string) string {
	t.Helper()
	got := runCLI("", append(append([]string{"exec"}, flags...), "--", "sh", "-ec", gittest.Prelude+script)...)
	if got.status != 0 {
		t.Fatalf("%s: %+v", script, got)
	}
	return got.stdout
}

func TestGitWithoutAHostFolder(t *testing.T) {
	asAnn(t)
	got := gitInside(t, "git init -q; commit a; git config --global user.name Own; commit b; git log --format='%an %ae'")
	if got != "Own sable@localhost\nSable sable@localhost\n" {
		t.Errorf("the authors are %q", got)
	}
}

func TestGitInAWorkspace(t *testing.T) {
	testenv.Slow(t)
	asAnn(t)
	dir := gittest.Folder(t, `git init -q; commit a; commit .env.test; git checkout -qb side; commit b; git checkout -qb doomed; commit c; git checkout -q main
		echo canary > .env.test; touch x.log; git remote add origin https://ann:canary@example.com/r; git gc -q
		git config commit.gpgSign true; git config core.editor no-such-editor`)
	got := gitInside(t, `git status --porcelain; git mine 2>/dev/null || true; git remote get-url origin
		commit d; echo x > a; git stash -q; git stash pop -q; git reset -q --hard
		git checkout -qb new main~; echo other > d; git add d; git commit -qm e
		git rebase -q main >/dev/null 2>&1 || { echo both > d; git add d; git rebase --continue >/dev/null 2>&1; }
		git checkout -q main; git merge -q new; git merge -q --edit side; git branch -qD doomed new; git gc -q --prune=now; git status --porcelain`, "--workspace", dir)
	if got != "https://example.com/r\n" {
		t.Errorf("the code saw %q", got)
	}
	const want = "Ann Merge branch 'side'\nAnn e\nAnn d\nc\n M .env.test\n?? x.log\ncanary"
	if got := gittest.Run(t, dir, `git reflog expire --expire=now --all; git gc -q --prune=now; git fsck --no-dangling
		git log -3 --first-parent --format='%an %s'; git for-each-ref --format='%(subject)' refs/sable; git status --porcelain; cat .env.test`); got != want {
		t.Errorf("the host has\n%s\nwant\n%s", got, want)
	}
}

// The gate closes the descriptors that it used least recently, and a reflog's is opened again and again.
func TestManyRefUpdatesInOneCall(t *testing.T) {
	testenv.Slow(t)
	asAnn(t)
	dir := gittest.Folder(t, "git init -q; commit a; commit b; git branch side HEAD~")
	gitInside(t, "for i in $(seq 150); do git checkout -q side; git checkout -q main; done", "--workspace", dir)
	if lines := gittest.Run(t, dir, "wc -l < .git/logs/HEAD"); lines != "302" {
		t.Errorf("the reflog has %s lines", lines)
	}
}

func TestGitInALinkedWorktreeOrSubmodule(t *testing.T) {
	testenv.Slow(t)
	asAnn(t)
	dir := gittest.Folder(t, `git init -q lib; (cd lib; commit .env); git init -q main; cd main; commit .env; git config core.hooksPath checks
		git submodule -q add ../lib sub; git commit -qm sub; git worktree add -q ../linked; echo canary | tee sub/.env ../linked/.env`)
	for _, checkout := range []string{dir + "/linked", dir + "/main/sub"} {
		if got := gitInside(t, "git status --porcelain; mkdir d; cd d; commit f; cd "+checkout+"; commit g; cat .env", "--workspace", checkout); got != ".env\n" {
			t.Errorf("in %s the code saw %q", checkout, got)
		}
		gitInside(t, "commit reviewed", "--workspace", checkout, "--review")
		if got := gittest.Run(t, checkout, "git log -2 --format=%s; git status --porcelain"); got != "g\nf\n M .env" {
			t.Errorf("%s has %q", checkout, got)
		}
	}
	gitInside(t, "mkdir checks; echo exit > checks/pre-commit", "--workspace", dir+"/linked")
	if _, err := os.Stat(dir + "/linked/checks/pre-commit"); err == nil {
		t.Error("a hook has landed")
	}
	gitInside(t, "cd sub; commit h; cd ..; git add sub; git commit -qm moved; git worktree add -q /tmp/w; cd /tmp/w; commit i", "--workspace", dir+"/main")
	if got := gittest.Run(t, dir+"/main", "git fsck --no-dangling; git log -2 --format=%s w; git -C sub log -1 --format=%s"); got != "i\nmoved\nh" {
		t.Errorf("the host has %q", got)
	}
}

// A git before 2.32 passes over GIT_CONFIG_SYSTEM.
func TestAProjectHasTheIdentityWithAnOldGit(t *testing.T) {
	asAnn(t)
	if got := gitInside(t, "unset GIT_CONFIG_SYSTEM; commit a; git log --format=%an", "--project", gittest.Folder(t, "git init -q")); got != "Ann\n" {
		t.Errorf("the author is %q", got)
	}
}
