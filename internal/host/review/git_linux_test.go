package review_test

import (
	"context"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/testing/gittest"
	"github.com/sable/sable/internal/testing/testenv"
)

const gitEnv = "export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@b; "

// repository makes one with a commit of the files f and g, and then runs a shell line in it.
func repository(t *testing.T, line string) string {
	testenv.Program(t, "git")
	return folder(t, gitEnv+"git init -qb main repo; cd repo; echo old | tee f g; git add .; git commit -qm first; "+line) + "/repo"
}

func git(t *testing.T, dir, line string) string {
	t.Helper()
	cmd := exec.Command("bash", "-ec", gitEnv+line)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", line, err, out)
	}
	return strings.TrimSuffix(string(out), "\n")
}

// inCopy runs the code's line in a review's copy and then the host's in the folder, and ends the review.
func inCopy(t *testing.T, dir, code, host string) (id string) {
	t.Helper()
	d, id := begin(t.Context(), t, true, dir)
	view, err := d.View(t.Context())
	must(t, err)
	d.Use()
	git(t, view.Host, code)
	git(t, dir, host)
	must(t, d.Release())
	return id
}

// sound checks the repository, and that nothing of an apply's is left in it.
func sound(t *testing.T, dir string) {
	t.Helper()
	same(t, "git fsck", git(t, dir, "git fsck --no-dangling --no-progress; find .git -name '*.lock' -o -name '.sable-*'"), "")
}

const (
	commit  = "echo code > f; git commit -qam code"
	refresh = "touch -d 2020-01-01 g; git status -s"
	summary = "git branch --format='%(HEAD)%(refname:short)'; git log --format=%s; git stash list; git status -s"
)

func TestCommitsWaitAndThenArrive(t *testing.T) {
	for name, c := range map[string]struct{ before, code, during, after, want string }{
		"a commit":            {code: commit, want: "*main\ncode\nfirst"},
		"a branch":            {code: "git checkout -qb side; " + commit, want: " main\n*side\ncode\nfirst"},
		"a stash":             {code: "echo code > f; git stash -q -m kept", want: "*main\nfirst\nstash@{0}: On main: kept"},
		"only staged":         {code: "echo code > f; git add f", during: refresh, want: "*main\nfirst\nM  f"},
		"packed by the code":  {code: commit + "; git gc -q", want: "*main\ncode\nfirst"},
		"packed by the host":  {code: commit, during: "git gc -q", want: "*main\ncode\nfirst"},
		"its folder packed":   {before: "git branch a/one", code: "git branch a/two", during: "git gc -q", want: " a/one\n a/two\n*main\nfirst"},
		"packed all along":    {before: "git gc -q", code: commit, want: "*main\ncode\nfirst"},
		"a branch in a name":  {before: "git branch a", code: "git branch -qD a; git branch a/b", want: " a/b\n*main\nfirst"},
		"refreshed meanwhile": {code: commit, during: refresh, want: "*main\ncode\nfirst"},
		"refreshed later":     {before: "echo staged > f; git add f", code: commit, after: refresh, want: "*main\ncode\nfirst"},
		"another branch":      {code: "git branch side; git status", during: "echo host > g; git commit -qam host", want: "*main\n side\nhost\nfirst"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := repository(t, c.before)
			id := inCopy(t, dir, c.code, c.during)
			git(t, dir, c.after)
			if got := git(t, dir, "git log --all --format=%s"); strings.Contains(got, "code") || strings.Contains(got, "kept") {
				t.Fatalf("before apply: %s", got)
			}
			if patch, _ := diff(t, id); strings.Contains(patch, ".git") {
				t.Errorf("git would refuse this patch:\n%s", patch)
			}
			same(t, "refused", apply(t, id), nothing)
			same(t, "the repository", git(t, dir, summary), c.want)
			sound(t, dir)
			settled(t, id)
		})
	}
}

func TestWhatGitLeavesInPassingIsNoChange(t *testing.T) {
	dir := repository(t, "true")
	settled(t, inCopy(t, dir, refresh+"; git config a.b c; echo code > f; git stash -q; git stash drop -q; touch .git/index.lock", ""))
}

func TestBothSidesKeepTheirCommit(t *testing.T) {
	for _, c := range [][3]string{{"", "", ""}, {"git gc -q", "", "git gc -q"}, {"", "git gc -q", ""}} {
		dir := repository(t, c[0])
		id := inCopy(t, dir, commit+";"+c[1], "echo host > g; git commit -qam host;"+c[2])
		for range 2 {
			if why := apply(t, id)[".git/refs/heads/main"]; !strings.HasPrefix(why, conflict+`; the code's commit is at "refs/heads/main.sable-conflict-`) {
				t.Fatalf("%q: got %q", c, why)
			}
		}
		must(t, review.Discard(id, unrecorded))
		same(t, "the repository", git(t, dir, "git log --format=%s; git status -s; git log --format=%s --branches='main.*'"), "host\nfirst\n M f\ncode\nfirst")
		sound(t, dir)
	}
}

func TestReflogsThatBothWroteToAreMerged(t *testing.T) {
	dir := repository(t, "true")
	id := inCopy(t, dir, commit, "git checkout -qb other; git checkout -q main")
	same(t, "refused", apply(t, id), nothing)
	same(t, "the log", git(t, dir, "git reflog --format=%gs | cut -c1-12; git status -s"), "commit: code\ncheckout: mo\ncheckout: mo\ncommit (init")
}

func TestTheCheckedOutCommitMovesOnlyWithItsIndex(t *testing.T) {
	defer review.BeImpatient()()
	for _, c := range []struct{ host, why, remedy string }{
		{"echo host > g; git add g", "the host has staged changes", "git reset -q; git checkout -q g"},
		{"touch .git/index.lock", "git has locked it", "rm .git/index.lock"},
		{"touch .git/refs/heads/main.lock", "git has locked it", "rm .git/refs/heads/main.lock"},
	} {
		dir := repository(t, "true")
		id := inCopy(t, dir, commit, c.host)
		staged := git(t, dir, "git ls-files -s")
		if why := apply(t, id)[".git/refs/heads/main"]; !strings.HasPrefix(why, c.why) {
			t.Fatalf("%s: got %q", c.host, why)
		}
		same(t, "the commits and the index", git(t, dir, "git log --format=%s; git ls-files -s"), "first\n"+staged)
		git(t, dir, c.remedy)
		same(t, "refused", apply(t, id), nothing)
		same(t, "the repository", git(t, dir, summary), "*main\ncode\nfirst")
		sound(t, dir)
	}
}

func TestARefWaitsForItsObjects(t *testing.T) {
	dir := repository(t, "true")
	id := inCopy(t, dir, commit+`; o=.git/objects/$(git rev-parse HEAD:f | sed 's,..,&/,'); rm -f $o; echo damaged > $o`, "")
	same(t, "why the branch waits", apply(t, id)[".git/refs/heads/main"], "the git objects that it may need are refused")
	same(t, "the repository", git(t, dir, summary), "*main\nfirst\n M f")
	sound(t, dir)
}

func TestTheHostsObjectsAreNeverReplacedOrRemoved(t *testing.T) {
	dir := repository(t, "true")
	before := tree(t, dir+"/.git/objects")
	id := inCopy(t, dir, `set -- .git/objects/??/*; rm -f $1 $2; echo other > $1; touch new`, "")
	same(t, "pending", pending(t, id), []string{"created new"})
	same(t, "refused", apply(t, id), nothing)
	same(t, "the objects", tree(t, dir+"/.git/objects"), before)
}

func TestAnApplyOfCommitsCanBeKilledAtAnyStep(t *testing.T) {
	testenv.Slow(t)
	t.Setenv("SABLE_HOME", t.TempDir())
	dir, home := repository(t, "true"), os.Getenv("SABLE_HOME")
	id := inCopy(t, dir, "git checkout -qb side; "+commit, "")
	var disks [][2]map[string]entry
	restore := review.OnWrite(func(bool) error {
		disks = append(disks, [2]map[string]entry{tree(t, dir), tree(t, home)})
		return nil
	})
	_, err := review.Apply(review.Keeping{Off: true}.Context(context.Background()), id, nil, unrecorded)
	restore()
	must(t, err)
	if !slices.ContainsFunc(disks, func(disk [2]map[string]entry) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(disk[0])), func(rel string) bool { return filepath.Ext(rel) == ".lock" })
	}) {
		t.Fatal("no lock was taken")
	}
	for _, disk := range disks {
		lay(t, dir, disk[0])
		lay(t, home, disk[1])
		git(t, dir, "git rev-list --objects --all")
		same(t, "refused", apply(t, id), nothing)
		same(t, "the repository", git(t, dir, summary), " main\n*side\ncode\nfirst")
		sound(t, dir)
	}
}

func TestASandboxCommitsUnderReview(t *testing.T) {
	eachView(t, func(t *testing.T, backend sable.Backend) {
		dir := repository(t, "echo secret > .env")
		id := edit(t, backend, sable.Spec{Workspace: dir}, gitEnv+"git checkout -qb side; mkdir .husky; echo code | tee .husky/pre-commit .git/hooks/pre-push; git add .; "+commit)
		same(t, "before apply", git(t, dir, refresh+";"+summary), "?? .env\n*main\nfirst\n?? .env")
		same(t, "refused", apply(t, id), map[string]string{".git/hooks/pre-push": "it is applied only when it is named"})
		same(t, "the repository", git(t, dir, summary+"; git ls-files"), " main\n*side\ncode\nfirst\n?? .env\n.husky/pre-commit\nf\ng")
		sound(t, dir)
		settled(t, edit(t, backend, sable.Spec{Workspace: dir}, gitEnv+"git status; git log"))
	})
}

func TestAHiddenFileThatIsAsGitHasItCanBeChanged(t *testing.T) {
	eachView(t, func(t *testing.T, backend sable.Backend) {
		dir := repository(t, "echo old | tee .env.{edited,removed,secret,touched}; git add .; git commit -qm env; echo secret > .env.secret")
		id := edit(t, backend, sable.Spec{Workspace: dir}, "echo code >> .env.edited; rm .env.removed .env.secret; touch .env.touched")
		same(t, "pending", pending(t, id), []string{"modified .env.edited held", "deleted .env.removed held"})
		same(t, "refused", apply(t, id), nothing)
		same(t, "the files", git(t, dir, "cat .env.*"), "old\ncode\nsecret\nold")
	})
}

func TestCommitsArriveInTables(t *testing.T) {
	gittest.NeedReftable(t)
	t.Setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
	dir := repository(t, "true")
	id := inCopy(t, dir, commit, refresh)
	same(t, "refused", apply(t, id), nothing)
	same(t, "the repository", git(t, dir, summary), "*main\ncode\nfirst")
	undoAll(t, id)
	same(t, "once undone", git(t, dir, summary), "*main\nfirst")
	sound(t, dir)

	dir = repository(t, "true")
	id = inCopy(t, dir, commit, "echo host > g; git commit -qam host")
	for range 2 {
		if why := apply(t, id)[".git/reftable/tables.list"]; !strings.HasPrefix(why, conflict+`; the code's commit is at "refs/heads/main.sable-conflict-`) {
			t.Fatalf("got %q", why)
		}
	}
	same(t, "both sides", git(t, dir, "git gc -q --prune=now; git log --format=%s; git status -s; git log --format=%s --branches='main.*'"), "host\nfirst\n M f\ncode\nfirst")
	sound(t, dir)
}

func TestUndoPutsBackALargeFileOfLFS(t *testing.T) {
	dir := repository(t, "mkdir -p .git/lfs/objects; echo only > .git/lfs/objects/a")
	id := inCopy(t, dir, "echo spoilt | tee .git/lfs/objects/a .git/lfs/objects/b", "")
	same(t, "refused", apply(t, id), nothing)
	undoAll(t, id)
	same(t, "the files", git(t, dir, "cat .git/lfs/objects/*"), "only\nspoilt")
}
