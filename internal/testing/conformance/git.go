//go:build unix

package conformance

import (
	"fmt"
	"strings"

	"github.com/sable/sable"
)

// commit defines a shell function that commits a new file with its name for the message.
const commit = `set -e; commit() { echo "$1" > "$1"; git add "$1"; git commit -qm "$1"; }
`

// plantPrograms has git run `touch "$1/NAME"` by each way in which a repository can say so.
const plantPrograms = `program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\ntouch "%s"\n' "$2" > "$1"; chmod +x "$1"; }
program .git/hooks/pre-commit "$1/hook"
git init -q nested; git -C nested commit -qm nested --allow-empty; git add nested 2>/dev/null
git -C nested config core.fsmonitor "touch $1/nested; false"
echo data > data; git add data
mkdir -p .git/info; echo "data filter=x" > .git/info/attributes
git config filter.x.clean "touch $1/filter; cat"
git config core.fsmonitor "touch $1/config; false"
mkdir -p .git/rebase-merge; echo "exec touch $1/todo" > .git/rebase-merge/git-rebase-todo`

// useGit is what a user does next.
const useGit = `git status; echo more >> data; git add -A; git commit -qm next`

func (c *check) inRepository(dir string) *testSandbox {
	c.Helper()
	return c.open(sable.Spec{Workspace: dir}).needs("git")
}

// history asserts that a checkout is sound and clean, and has these commits, the newest first.
func (c *check) history(dir, want string) {
	c.Helper()
	c.equal("the host's history", c.onHost(dir, "git fsck --strict >&2; git status --porcelain; git log --topo-order --format=%s | xargs"), want+"\n")
}

var gitCases = group{
	"everyday_commands": func(c *check) {
		dir := c.repository(map[string]string{"code": "old\n"})
		b := c.inRepository(dir)
		b.bash(commit+"git status --porcelain; commit a").prints("").changed("modified /workspace/.git/refs/heads/main", "created /workspace/a")
		c.history(dir, "a first")
		b.bash(commit + `git checkout -qb topic; commit b; commit dropped; git reset -q --hard HEAD~
			git checkout -q main; commit c
			echo new > code; git stash -q; cat code; git stash pop -q; git commit -qam edit
			git checkout -q topic; git rebase -q main; git checkout -q main; git merge -q --no-ff -m merged topic; git tag -am note v1
			git worktree add -qb side ~/side; (cd ~/side; commit d); git merge -q side; git worktree remove ~/side; git branch -qd side
			git gc -q; git status --porcelain`).prints("old\n")
		c.history(dir, "d merged b edit c a first")
		c.equal("the host's refs", c.onHost(dir, "git branch --format='%(refname:short)'; git tag; git stash list"), "main\ntopic\nv1\n")
		c.equal("the author has a name and an address", c.onHost(dir, "git log -1 --format='%an <%ae>' | grep -c '. <.*@.*>'"), "1\n")
		c.onHost(dir, commit+"commit e")
		b.bash(commit + "git status --porcelain; commit f").prints("")
		c.history(dir, "f e d merged b edit c a first")
	},
	"a_worktree_as_the_workspace": func(c *check) {
		if c.mountsInPlace() {
			c.Skip("the back end cannot guard a git directory outside the workspace, and so leaves it out")
		}
		dir, linked := c.repository(map[string]string{"code": ""}), c.folder(nil)
		c.onHost(dir, `git worktree add -qb topic "$1"; echo private > untracked`, linked)
		b := c.inRepository(linked)
		b.bash(commit+`git status --porcelain; commit a; git config core.fsmonitor false; git worktree prune; ! cat "$1/untracked"`, dir).prints("")
		c.history(linked, "a first")
		c.equal("the main checkout", c.onHost(dir, "git log --format=%s main; git config core.fsmonitor || git worktree list | wc -l | xargs"), "first\n2\n")
	},
	"submodules": func(c *check) {
		dir := c.repository(nil)
		c.onHost(dir, `git -c protocol.file.allow=always submodule -q add "$1" lib; git commit -qm added`, c.repository(map[string]string{"code": ""}))
		if c.mountsInPlace() { // as for a worktree
			c.onHost(dir+"/lib", commit+"commit a")
		} else {
			c.inRepository(dir + "/lib").bash(commit + "git status --porcelain; commit a").prints("")
		}
		c.history(dir+"/lib", "a first")
		c.inRepository(dir).bash(commit + "(cd lib; commit b; git config core.fsmonitor false); git commit -qam moved; git status --porcelain").prints("")
		c.history(dir+"/lib", "b a first")
		c.history(dir, "moved added first")
		c.equal("the submodule's config", c.onHost(dir, "git -C lib config core.fsmonitor || true"), "")
	},
	"nothing_that_runs_arrives": func(c *check) {
		control, ran := c.repository(nil), c.folder(nil)
		c.onHost(control, plantPrograms+"\n"+`rm -f "$1"/*; `+useGit, ran)
		c.equal("what runs without isolation", c.onHost(ran, "ls | xargs; rm *"), "config filter hook nested\n")

		// The repository appears only after the sandbox has started.
		dir := c.folder(nil)
		b := c.inRepository(dir)
		b.exec("ls", "-A").prints("")
		c.onHost(dir, "git init -qb main --template=; git commit -qm first --allow-empty")
		config := c.hostFile(dir, ".git/config")
		listed := show(b.bash("set -e\n"+plantPrograms, ran).ok().Files)
		c.must(b.Close())
		c.equal("the host's config", c.hostFile(dir, ".git/config"), config)
		c.absent(dir, ".git/hooks/pre-commit", ".git/info/attributes", ".git/rebase-merge", "nested/.git")
		c.contains("files", listed, `"flag":"git"`)
		c.onHost(dir, useGit)
		c.equal("what ran", c.contents(ran), "")
	},
	"no_commit_of_the_hosts_is_lost": func(c *check) {
		dir := c.repository(map[string]string{"code": ""})
		commits := c.onHost(dir, commit+`git checkout -qb packed; commit a; git pack-refs --all; git checkout -qb loose main; commit b
			git checkout -q --detach main; commit c; git tag tagged; git checkout -q main; commit d; echo edit > code; git stash -q
			git rev-parse packed loose tagged main stash`)
		survive := func() {
			c.Helper()
			c.onHost(dir, `git reflog expire --expire=now --all; git gc -q --prune=now; git fsck >&2; git rev-list --objects "$@"`, strings.Fields(commits)...)
		}
		b := c.inRepository(dir)
		b.bash("set -e; git branch -qD packed loose; git tag -d tagged; git stash clear; git reset -q --hard HEAD~; " +
			"git reflog expire --expire=now --all; git gc -q --prune=now").ok()
		c.history(dir, "first")
		survive()
		b.bash("git for-each-ref --format='delete %(refname)' | git update-ref --stdin; : > .git/packed-refs; rm -rf .git")
		survive()
	},
	"host_works_at_the_same_time": func(c *check) {
		dir, linked := c.repository(nil), c.folder(nil)
		c.onHost(dir, `git worktree add -qb other "$1"`, linked)
		b := c.inRepository(dir)
		rounds := b.scaled(8, 2)
		each := fmt.Sprintf("for i in $(seq %d); do ", rounds)
		done := c.meanwhile(linked, commit+each+"commit h$i; git repack -qd; sleep 0.05; done")
		b.bash(commit + each + "commit s$i; git log other > /dev/null; done").ok()
		c.must(<-done)
		var own string
		for i := range rounds {
			own = fmt.Sprint("s", i+1, " ", own)
		}
		c.history(dir, own+"first")
		c.history(linked, strings.ReplaceAll(own, "s", "h")+"first")
		if !c.can.Gate { // two copies of one branch conflict
			return
		}
		// Each side must wait for the other's locks, and build on the other's commits.
		race := each + "for try in $(seq 2000); do git commit -qm race --allow-empty && break; sleep 0.01; done; done"
		p := b.background("echo ready; " + race)
		c.onHost(dir, race)
		b.outcome(p.Wait(c.Context())).ok()
		c.history(dir, strings.Repeat("race ", 2*rounds)+own+"first")
	},
	// Git removes the folders that packing has emptied, and the code's new files may belong in them.
	"host_packs_during_a_call": func(c *check) {
		dir := c.repository(map[string]string{"code": "1\n"})
		c.onHost(dir, "git branch topic/old; cd .git/objects; mkdir -p $(echo a | git hash-object --stdin | cut -c1-2)")
		b := c.inRepository(dir)
		p := b.background(commit + "echo ready; cat; git checkout -qb topic/new; commit a")
		c.onHost(dir, "git pack-refs --all; git repack -qd")
		c.must(p.CloseInput())
		b.outcome(p.Wait(c.Context())).ok()
		c.history(dir, "a first")
	},
	"an_open_object_outlasts_the_hosts_packing": func(c *check) {
		dir := c.repository(map[string]string{"code": ""})
		b := c.inRepository(dir)
		p := b.background(`set -- .git/objects/??/*; size=$(stat -c %s $1); exec 3< $1; echo ready; cat; test "$(cat <&3 | wc -c)" = $size`)
		c.onHost(dir, "git repack -qd")
		c.must(p.CloseInput())
		b.outcome(p.Wait(c.Context())).ok()
	},
	"commits_wait_under_review": func(c *check) {
		dir := c.repository(map[string]string{"code": ""})
		sandbox, err := sable.Open(c.Context(), c.target.Backend, c.spec(sable.Spec{Workspace: dir, Review: true}))
		c.must(err)
		defer sandbox.Close()
		(&testSandbox{sandbox, c}).needs("git").bash(commit + "commit a; git log --format=%s").prints("a\nfirst\n")
		c.must(sandbox.Close())
		c.history(dir, "first")
		c.apply(sandbox.ID())
		c.history(dir, "a first")
	},
}
