package substitute

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/gittest"
	"github.com/sable/sable/internal/workspace/policy"
)

func describe(t *testing.T, s *Source, p *policy.Policy, rel string) string {
	t.Helper()
	info, err := s.folders[0].Root.Lstat(rel)
	if err != nil {
		t.Fatal(err)
	}
	entry, ok := s.Of(0, p.Judge(rel, info.Mode().Type()), info.Mode().Type())
	if !ok {
		return "nothing"
	}
	return fmt.Sprintf("%s %q %v", entry.Mode.String()[:4], entry.Content, entry.Secret)
}

func TestWhatTheCodeSees(t *testing.T) {
	dir := gittest.Folder(t, `git init -q lib; (cd lib; commit .env); git init -q; git submodule -q add ./lib sub
		mkdir .aws .ssh app; commit .env.test; commit .env.ci; commit .aws/tracked; commit app/.npmrc; ln -s a link.env
		echo 'crlf.env eol=crlf' > .gitattributes; printf 'a\r\n' > crlf.env; git add link.env crlf.env
		echo S | tee .env .env.ci .aws/credentials .ssh/id lib/.env sub/.env; mkfifo pipe.env
		printf 'a=1\n_auth=S\n' | tee .npmrc app/.npmrc; echo 'a: 1' > .yarnrc.yml`)
	root, p := gittest.Open(t, dir)
	s := New([]Folder{{dir, root}})
	for rel, want := range map[string]string{
		".env": "nothing", ".ssh": "nothing", ".aws/credentials": "nothing", "pipe.env": "nothing",
		".env.test": `-rw- ".env.test\n" false`, ".env.ci": `-rw- ".env.ci\n" true`, "crlf.env": `-rw- "a\r\n" false`, "link.env": `Lrwx "a" false`,
		".aws": `drwx "" true`, ".aws/tracked": `-rw- ".aws/tracked\n" false`, "lib/.env": `-rw- ".env\n" true`, "sub/.env": `-rw- ".env\n" true`,
		".npmrc": `-rw- "a=1\n\n" true`, "app/.npmrc": `-rw- "app/.npmrc\n" true`, ".yarnrc.yml": `-rw- "a: 1\n" false`,
	} {
		if got := describe(t, s, p, rel); got != want {
			t.Errorf("%s: got %s, want %s", rel, got, want)
		}
	}
	gittest.Run(t, dir, "git rm -q --cached .env.test")
	if got := describe(t, s, p, ".env.test"); got != "nothing" {
		t.Errorf("no longer tracked: %s", got)
	}
	for _, glob := range []string{".git", ".git/objects", ".git/index"} {
		_, p := gittest.Open(t, dir, glob)
		if got := describe(t, s, p, ".env.ci"); got != "nothing" {
			t.Errorf("with %s hidden: %s", glob, got)
		}
	}
}

func TestGitDirectoryInAnotherFolder(t *testing.T) {
	dir := gittest.Folder(t, `git init -q main; cd main; commit .env; git worktree add -q ../linked; echo 'gitdir: ../main/.git/worktrees/linked' > ../linked/.git`)
	root, p := gittest.Open(t, dir+"/linked")
	common, _ := gittest.Open(t, dir+"/main/.git")
	folders := []Folder{{dir + "/linked", root}, {dir + "/main/.git", common}}
	if got := describe(t, New(folders), p, ".env"); got != `-rw- ".env\n" false` {
		t.Errorf("got %s", got)
	}
	if got := describe(t, New(folders), p, ".git"); !strings.Contains(got, "gitdir: "+dir+"/main/.git/worktrees/linked") {
		t.Errorf(".git is %s", got)
	}
	if got := describe(t, New(folders[:1]), p, ".env"); got != "nothing" {
		t.Errorf("without that folder: %s", got)
	}
}
