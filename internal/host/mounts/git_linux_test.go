package mounts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/gittest"
)

func planWorkspace(t *testing.T, dir string, writable bool) []Mount {
	t.Helper()
	planned, err := Plan([]Request{{Host: dir, Guest: protocol.Workspace, Writable: writable}}, Policy{})
	if err != nil {
		t.Fatal(err)
	}
	return planned
}

func TestGitDirectoryOutsideTheWorkspace(t *testing.T) {
	dir := gittest.Folder(t, `git init -q lib; (cd lib; commit a); git init -q main; cd main; commit a; git config core.hooksPath checks
		git submodule -q add ../lib sub; git worktree add -q ../linked; cd ..; mkdir copied plain module forged
		cp linked/.git copied; echo "gitdir: $PWD/main/.git" > plain/.git; echo 'gitdir: ../main/.git/modules/sub' > module/.git
		mkdir -p forged/worktrees/x; echo 'gitdir: worktrees/x' > forged/.git
		echo $PWD/main/.git > forged/worktrees/x/commondir; echo $PWD/forged/.git > forged/worktrees/x/gitdir`)
	for checkout, common := range map[string]string{
		"linked": "main/.git", "main/sub": "main/.git/modules/sub", "main": "", "copied": "", "plain": "", "module": "", "forged": "",
	} {
		for _, writable := range []bool{true, false} {
			var got, want string
			for _, m := range planWorkspace(t, dir+"/"+checkout, writable) {
				if m.Guest != protocol.Workspace {
					got += fmt.Sprint(m.Request, m.Rules.Worktree)
				} else if checkout == "linked" && writable && fmt.Sprint(protocol.Strings(m.Rules.Held)) != "[checks]" {
					t.Errorf("%q are held", m.Rules.Held)
				}
			}
			if common != "" {
				want = fmt.Sprint(Request{dir + "/" + common, dir + "/" + common, writable}, protocol.Text(dir+"/"+checkout))
			}
			if got != want {
				t.Errorf("%s: got %s, want %s", checkout, got, want)
			}
		}
	}
}

func TestUserGit(t *testing.T) {
	home := gittest.Folder(t, `git init -q work/app; git init -q play; git init -q oss; git -C oss remote add origin https://example.com/a/b
		mkdir -p .config/git; echo '*.swp' > .config/git/ignore; echo private > private
		printf '[user]\nname = Ann\nemail = home@x\n[includeIf "gitdir:~/work/"]\npath = work.conf\n[include]\npath = play/conf\n' > .gitconfig
		printf '[includeIf "hasconfig:remote.*.url:https://example.com/**"]\npath = ~/oss.conf\n' >> .gitconfig
		printf '[user]\nemail = work@x\n' > work.conf; printf '[user]\nemail = oss@x\n' > oss.conf`)
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("GIT_CONFIG_GLOBAL", home+"/.gitconfig")
	for _, c := range [][2]string{{"work/app", "work@x"}, {"oss", "oss@x"}, {"play", "home@x"}} {
		if c[0] == "play" { // which the code could have written
			gittest.Run(t, home, `printf '[core]\nexcludesFile = ~/private\n' > play/conf`)
		}
		got := UserGit(planWorkspace(t, home+"/"+c[0], true))
		if got.Name != "Ann" || got.Email != c[1] || strings.TrimSpace(string(got.Excludes)) != "*.swp" {
			t.Errorf("%s: %q", c[0], got)
		}
	}
}
