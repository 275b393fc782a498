package gitrepo

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/gittest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/internal/workspace/policy"
)

// rig runs git in a copy of a folder, and brings the changes back through the policy and a guard.
type rig struct {
	*testing.T
	host, copy string
	root       *os.Root
	policy     *policy.Policy
	guard      *Guard
	stayed     map[string]policy.Rule // the changes that did not land
}

func newRig(t *testing.T, script string) *rig {
	r := &rig{T: t, host: gittest.Folder(t, script), stayed: map[string]policy.Rule{}}
	r.copy = gittest.Folder(t, "cp -a "+r.host+"/. .")
	r.root, r.policy = gittest.Open(t, r.host)
	r.guard = NewGuard(r.root)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) onHost(script string) string { r.Helper(); return gittest.Run(r, r.host, script) }

func (r *rig) files() map[string][]byte {
	files, all := map[string][]byte{}, os.DirFS(r.copy)
	r.must(fs.WalkDir(all, ".", func(rel string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[rel], err = fs.ReadFile(all, rel)
		}
		return err
	}))
	return files
}

func section(content []byte) *io.SectionReader {
	if content == nil {
		return nil
	}
	return io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
}

// put writes a file, or with nil removes it.
func (r *rig) put(rel string, content []byte) error {
	place := r.policy.Judge(rel, 0)
	if _, err := r.root.Lstat(rel); err == nil && place.Rule == policy.GitObject {
		return nil
	} else if !place.Rule.Lands() {
		r.stayed[rel] = place.Rule
		return nil
	} else if err := r.guard.Admit(place, section(content)); err != nil {
		return err
	} else if content == nil {
		return r.root.RemoveAll(rel)
	}
	return errors.Join(r.root.MkdirAll(path.Dir(rel), 0o755), r.root.WriteFile(rel, content, 0o644))
}

// change runs a script, and does not settle.
func (r *rig) change(script string) {
	r.Helper()
	before := r.files()
	gittest.Run(r, r.copy, script)
	after := r.files()
	names := slices.Sorted(maps.Keys(after))
	for rel := range before {
		if after[rel] == nil {
			names = append(names, rel)
		}
	}
	for _, now := range []func(string) bool{
		func(rel string) bool {
			return r.policy.Judge(rel, 0).Rule == policy.GitObject && path.Ext(rel) != ".idx"
		},
		func(rel string) bool { return path.Ext(rel) == ".idx" },
		func(string) bool { return true },
	} {
		names = slices.DeleteFunc(names, func(rel string) bool {
			if now(rel) && (!bytes.Equal(before[rel], after[rel]) || (before[rel] == nil) != (after[rel] == nil)) {
				if err := r.put(rel, after[rel]); err != nil {
					r.Fatalf("%s: %s: %v", script, rel, err)
				}
			}
			return now(rel)
		})
	}
}

func (r *rig) call(script string) { r.Helper(); r.change(script); r.must(r.guard.Settle()) }

func (r *rig) kept() string {
	return r.onHost("git for-each-ref --format='%(subject)' refs/sable | sort | xargs")
}

const (
	history = `commit a; commit b; git checkout -qb side; commit c; commit d; git checkout -q main; commit e; `
	prune   = `git reflog expire --expire=now --expire-unreachable=now HEAD $(git for-each-ref --format='%(refname)' refs/heads) 2>/dev/null || true
		git gc -q --prune=now; git fsck --no-dangling`
)

func TestNoCommitIsLost(t *testing.T) {
	testenv.Slow(t)
	for name, c := range map[string]struct {
		setUp string
		calls []string
		kept  string
	}{
		"commits and amends": {calls: []string{"commit f", "git commit -q --amend -m g", "commit h; git reset -q --hard HEAD~2"}},
		"merge":              {calls: []string{"git merge -q side; git branch -d side"}},
		"own stash":          {calls: []string{"echo x > a; git stash -q", "git stash pop -q"}},
		"own rebase":         {calls: []string{"git checkout -qb new main~; commit f; commit g", "git rebase -q main"}},
		"rename":             {calls: []string{"git branch -m side other", "git checkout -q --detach main~", "git checkout -q main"}},
		"gc":                 {setUp: "git tag -am v1 v1; git replace side side~", calls: []string{"commit f; git gc -q --prune=now", "commit g"}},
		"stash on the host's": {
			setUp: "echo x > a; git stash -q", calls: []string{"echo y > a; git stash -q", "git stash pop -q"},
		},
		"branch -D":         {calls: []string{"git branch -D side"}, kept: "d"},
		"packed branch -D":  {setUp: "git gc -q", calls: []string{"git branch -D side"}, kept: "d"},
		"packed branch -f":  {setUp: "git gc -q", calls: []string{"git branch -f side main"}, kept: "d"},
		"gc then branch -D": {calls: []string{"git gc -q", "git branch -D side"}, kept: "d"},
		"beneath own":       {calls: []string{"commit f", "git reset -q --hard HEAD~2"}, kept: "e"},
		"rebase":            {calls: []string{"git rebase -q main side"}, kept: "d"},
		"tag":               {setUp: "git tag -am note v1 side; git branch -D side", calls: []string{"git tag -d v1"}, kept: "note"},
		"stash clear": {
			setUp: "echo x > a; git stash -qm one; echo y > a; git stash -qm two", calls: []string{"git stash clear"}, kept: "On main: one On main: two",
		},
		"stash's ref alone": {
			setUp: "echo x > a; git stash -qm one; echo y > a; git stash -qm two", calls: []string{"rm .git/refs/stash"}, kept: "On main: one On main: two",
		},
		"reflog expire": {setUp: "git reset -q --hard HEAD~", calls: []string{"git reflog expire --expire=now --all; git gc -q --prune=now"}, kept: "e"},
		"behind a false tag": {calls: []string{`printf 'object %s\ntype blob\ntag t\n\n' $(git rev-parse side) |
			git hash-object -t tag -w --literally --stdin > .git/refs/tags/t; rm .git/refs/heads/side`, "rm .git/refs/tags/t"}, kept: "d"},
		"everything":      {calls: []string{"rm -r .git/refs/heads/* .git/logs .git/objects/*"}, kept: "d e"},
		"behind a symref": {calls: []string{"git symbolic-ref refs/heads/side refs/heads/main"}, kept: "d"},
	} {
		for _, format := range []string{"sha1", "sha256"} {
			t.Run(name+"/"+format, func(t *testing.T) {
				r := newRig(t, "git init -q --object-format="+format+"; "+history+c.setUp)
				all := r.onHost("git --no-replace-objects rev-list --all --reflog | xargs")
				for _, call := range c.calls {
					r.call(call)
				}
				if kept := r.kept(); kept != c.kept {
					t.Errorf("kept %q, want %q", kept, c.kept)
				}
				r.onHost(prune + "; for id in " + all + "; do git cat-file -e $id; done")
			})
		}
	}
}

func TestKeptBeforeTheChange(t *testing.T) {
	r := newRig(t, "git init -q; "+history+"chown -R 1234:1234 . 2>/dev/null || true")
	r.must(r.put(".git/refs/heads/side", nil))
	if owners := r.onHost("stat -c %u:%g .git $(find .git/refs/sable) | sort -u"); strings.Contains(owners, "\n") {
		t.Errorf("the owners differ: %s", owners)
	}
	r.onHost("chown -R $(id -u) .")
	if kept := r.kept(); !strings.HasSuffix(kept, "d") {
		t.Errorf("kept %q without Settle", kept)
	}
}

func TestOrdinaryCommitLeavesNothingToSettle(t *testing.T) {
	r := newRig(t, "git init -q; commit a; commit b")
	r.change("commit c; git commit -q --amend -m d")
	r.change("git commit -q --amend -m e")
	r.onHost("test ! -e .git/refs/sable")
}

func TestWhatGitWritesLands(t *testing.T) {
	testenv.Slow(t)
	r := newRig(t, `git init -q lib; (cd lib; commit l); git init -q; `+history+`git submodule -q add ./lib sub; git commit -qm sub; echo lib > .git/info/exclude`)
	const state = "git status --porcelain -b; git for-each-ref refs/heads refs/tags refs/notes refs/stash; git stash list; git -C sub rev-parse HEAD"
	for _, script := range []string{
		"mkdir dir; seq 9999 > dir/f; git add .; git commit -qm f; seq 9998 > dir/f; git commit -qam g", "git checkout -qb config/x.y", "git tag -am v1 v1", "git notes add -m n",
		"git cherry-pick side~", "git revert HEAD", "echo 1 > a; git stash -qu", "echo 2 > a; git commit -qam a", "git stash pop -q || true",
		"echo 3 > a; git add a", "git commit -qm resolved", "git merge --no-commit side", "git commit -q", "git reset -q --hard HEAD~",
		"git update-index --index-version 4", "git -c index.threads=3 update-index --force-write-index", "git update-index --untracked-cache --split-index", "commit h",
		"git update-index --no-split-index", "git add -N $(touch n; echo n)", "git reset -q", "cd sub; commit m", "git add sub; git commit -qm moved",
		"git fetch -q ./lib main:fetched", "git repack -qad", "git -c repack.useDeltaBaseOffset=false repack -qadf", "git gc -q", "git rebase -q side", "git branch -m renamed",
	} {
		r.call(script)
		if got, want := r.onHost("export GIT_OPTIONAL_LOCKS=0; "+state), gittest.Run(t, r.copy, "export GIT_OPTIONAL_LOCKS=0; "+state); got != want {
			t.Fatalf("after %s the host has\n%s\nwant\n%s", script, got, want)
		}
	}
	r.onHost("git fsck --no-dangling")
	for rel, rule := range r.stayed {
		if rule.Waits() {
			t.Errorf("%s waits for the user", rel)
		}
	}
}

func TestLinkedWorktreeKeepsInTheCommonFolder(t *testing.T) {
	r := newRig(t, "git init -q; commit a; git worktree add -q --detach w; cd w; commit b")
	r.must(r.put(".git/worktrees/w/HEAD", []byte("ref: refs/heads/main\n")))
	r.must(r.guard.Settle())
	if kept := r.kept(); kept != "b" {
		t.Errorf("kept %q", kept)
	}
}

func TestShallow(t *testing.T) {
	origin := gittest.Folder(t, "git init -q; commit a; commit b; commit c; commit d")
	r := newRig(t, "git clone -q --depth 1 file://"+origin+" .")
	if err := r.put(".git/shallow", nil); !errors.Is(err, ErrRefused) {
		t.Errorf("removing it with history missing: %v", err)
	}
	r.call("git fetch -q --deepen 1")
	r.call("git fetch -q --unshallow")
	if count := r.onHost("git fsck; git rev-list --count HEAD"); count != "4" {
		t.Errorf("%s commits", count)
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(t, "git init -q; "+history+`seq 999 > f; git add f; git commit -qm f; seq 998 > f; git commit -qam g`)
	head, other := r.onHost("git rev-parse HEAD"), r.onHost("git rev-parse side")
	read := func(script string) []byte {
		data, err := os.ReadFile(r.copy + "/" + gittest.Run(t, r.copy, script))
		r.must(err)
		return data
	}
	loose := read("echo .git/objects/" + head[:2] + "/" + head[2:])
	index := func(from, to string) []byte {
		return bytes.Replace(read("git update-index --add --cacheinfo 100644,$(git rev-parse :a),x/_git/aa/y; echo .git/index"), []byte(from), []byte(to), 1)
	}
	r.must(r.guard.Admit(r.policy.Judge(".git/index", 0), section(index("", ""))))
	pack, idx := read("git repack -qad; ls .git/objects/pack/*.pack"), read("ls .git/objects/pack/*.idx")
	name := ".git/objects/pack/pack-" + head
	r.must(r.put(name+".pack", pack))
	r.must(r.guard.Admit(r.policy.Judge(name+".idx", 0), section(idx)))
	forged := func(at int) []byte { // with a true checksum
		body, h := slices.Clone(idx[:len(idx)-20]), format(20).hash()
		body[at] ^= 1
		h.Write(body)
		return h.Sum(body)
	}
	count := (len(idx) - namesStart - 40) / 28

	for i, c := range []struct {
		rel     string
		content []byte
	}{
		{".git/objects/" + other[:2] + "/" + other[2:], loose},
		{".git/objects/" + head[:2] + "/" + head[2:], append(loose[:len(loose):len(loose)], 0)},
		{".git/objects/" + head[:2] + "/" + head[2:], loose[:len(loose)-1]},
		{name + ".idx", forged(namesStart + 19)},
		{name + ".idx", forged(namesStart + 20*count)},
		{name + ".idx", forged(namesStart + 24*count + 3)},
		{name + ".idx", idx[:len(idx)-1]},
		{".git/objects/pack/pack-" + other + ".idx", idx},
		{".git/objects/pack/pack-" + other + ".pack", []byte("no pack at all")},
		{".git/index", index("_git", ".GiT")},
		{".git/index", index("/aa/", "/../")},
		{".git/index", index("x/_git", "/x_git")},
		{".git/index", index("_git/", `.git\`)},
		{".git/index", []byte{}},
		{".git/HEAD", nil},
		{".git/HEAD", []byte("ref: ../../config\n")},
		{".git/HEAD", []byte("ref: refs/sable/kept/" + head + "\n")},
		{".git/refs/heads/main", []byte{}},
		{".git/refs/heads/.hidden", []byte(head + "\n")},
		{".git/packed-refs", []byte(head + " refs/replace/" + other + "\n")},
		{".git/packed-refs", []byte(head + " refs/sable/kept/" + other + "\n")},
		{".git/packed-refs", []byte("# pack-refs with: sorted \n" + head + " refs/z\n" + head + " refs/a\n")},
		{".git/packed-refs", []byte(head + " refs/a")},
		{".git/packed-refs", []byte(head + " refs/a\r\n")},
		{".git/shallow", []byte(head + "\n")},
		{".git/logs/HEAD", []byte("nonsense\n")},
	} {
		err := r.guard.Admit(r.policy.Judge(c.rel, 0), section(c.content))
		if !errors.Is(err, ErrRefused) || strings.Contains(err.Error(), head[2:]) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("case %d, %s: %v", i, c.rel, err)
		}
	}

	r.onHost("mkfifo .git/refs/heads/pipe")
	if err := r.put(".git/refs/heads/pipe", []byte(head)); !errors.Is(err, ErrRefused) {
		t.Errorf("over a pipe: %v", err)
	}
}

func TestFalseShortcutsInAnIndexAreRefused(t *testing.T) {
	dir := gittest.Folder(t, "git init -q; touch a b c d; git -c index.threads=2 add .")
	index, err := os.ReadFile(dir + "/.git/index")
	if err != nil || format(20).verifyIndex(section(index)) != nil {
		t.Fatalf("git's own is refused: %v", err)
	}
	for name, offset := range map[string]int{"IEOT": 23, "EOIE": 11} {
		changed := slices.Clone(index)
		changed[bytes.Index(index, []byte(name))+offset] += 8
		if format(20).verifyIndex(section(changed)) == nil {
			t.Errorf("a false %s passes", name)
		}
	}
}
