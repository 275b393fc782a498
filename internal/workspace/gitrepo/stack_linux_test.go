package gitrepo

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/gittest"
	"github.com/sable/sable/internal/testing/testenv"
)

const withTables = "git init -q --ref-format=reftable; "

func TestNoCommitIsLostFromTables(t *testing.T) {
	testenv.Slow(t)
	gittest.NeedReftable(t)
	for name, c := range map[string]struct{ setUp, call, kept string }{
		"commits":     {call: "commit f; git commit -q --amend -m g; git merge -q side; git branch -d side; git pack-refs --all"},
		"own stash":   {call: "echo x > a; git stash -q; git stash pop -q; git branch -m side other"},
		"branch -D":   {call: "git branch -D side", kept: "d"},
		"beneath own": {call: "commit f; git reset -q --hard HEAD~2", kept: "e"},
		"stash clear": {setUp: "echo x > a; git stash -qm one; echo y > a; git stash -qm two", call: "git stash clear", kept: "On main: one On main: two"},
		"expire":      {setUp: "git reset -q --hard HEAD~", call: "git reflog expire --expire=now --all", kept: "e"},
		"a loose ref": {call: "git rev-parse side > .git/refs/unread; git branch -D side", kept: "d"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, withTables+history+c.setUp)
			r.call(c.call)
			if got, want := r.onHost("git for-each-ref"), gittest.Run(t, r.copy, "git for-each-ref"); got != want {
				t.Errorf("the host has\n%s\nwant\n%s", got, want)
			}
			if got := r.onHost(`rm -f .git/refs/unread; git reflog expire --expire=now --all; git gc -q --prune=now; git fsck --no-dangling
				for id in $(git worktree list --porcelain | sed -n 's,^worktree /sable-kept-,,p'); do git log -1 --format=%s $id; done | sort | xargs`); got != c.kept {
				t.Errorf("kept %q, want %q", got, c.kept)
			}
		})
	}
}

func TestListsThatWouldMisleadGitAreRefused(t *testing.T) {
	gittest.NeedReftable(t)
	r := newRig(t, withTables+"commit a")
	const list, name = ".git/" + TableList, "0x000000000099-0x000000000099-00000000.ref"
	repo := Open(r.root, ".git")
	old, head := string(r.files()[list]), repo.store().headInTables()
	for ref, ok := range map[string]bool{"refs/heads/new": true, "refs/replace/" + head.String(): false, "refs/heads/../x": false, "refs/heads/main\x00": false} {
		r.must(r.root.WriteFile(".git/reftable/"+name, repo.format.writeTable(0x99, map[string]ID{ref: head}), 0o644))
		if err := r.guard.Admit(r.policy.Judge(list, 0), section([]byte(old+name+"\n"))); (err == nil) != ok {
			t.Errorf("%q: %v", ref, err)
		}
	}
	for _, content := range [][]byte{nil, {}, []byte("../../other/" + old), []byte(old + old), []byte(old + "0x1.ref\n")} {
		if err := r.put(list, content); !errors.Is(err, ErrRefused) {
			t.Errorf("%q: %v", content, err)
		}
	}
}

// Small blocks give the table an index of several levels.
func TestATableIsReadAsGitReadsIt(t *testing.T) {
	gittest.NeedReftable(t)
	for _, hash := range []string{"sha1", "sha256"} {
		r := newRig(t, "git init -q --ref-format=reftable --object-format="+hash+`; git config reftable.blockSize 256; commit a; git tag -am v v
			seq 400 | sed 's,.*,create refs/heads/b& HEAD,' | git update-ref --stdin; git pack-refs --all`)
		s := Open(r.root, ".git").store()
		defer s.close()
		stack, err := s.hostStack(".git")
		r.must(err)
		for line := range strings.Lines(r.onHost("git show-ref")) {
			if id, name, _ := strings.Cut(strings.TrimSpace(line), " "); stack.refs[name].id.String() != id {
				t.Fatalf("%s is at %s, want %s", name, stack.refs[name].id, id)
			}
		}
		if len(stack.refs) != 403 || len(stack.logs) != 402 {
			t.Errorf("%d refs and %d entries", len(stack.refs), len(stack.logs))
		}
		names, _ := s.hostTables(".git")
		file, err := s.open(".git/reftable/" + names[0])
		r.must(err)
		data, _ := io.ReadAll(file)
		index := int(uint24(data[len(data)-tableFooter+5:]))
		for at := index; at < index+int(uint24(data[index+1:])); at++ {
			forged := bytes.Clone(data)
			forged[at] ^= 8
			if _, err := s.format.readTable(forged, new(int64(maxStack))); err == nil {
				t.Errorf("byte %d of the index is not checked", at-index)
			}
		}
	}
}

func TestATableOutlastsItsListOnlyForAWhile(t *testing.T) {
	gittest.NeedReftable(t)
	r := newRig(t, withTables+"commit a; cd .git/reftable; touch -d 2020-01-01 *.ref 0x0.ref")
	listed := r.onHost("cat .git/" + TableList)
	r.call("commit b; git pack-refs --all")
	r.guard = NewGuard(r.root)
	r.call("commit c")
	r.onHost("cd .git/reftable; test ! -e 0x0.ref; ls " + strings.ReplaceAll(listed, "\n", " "))
}
