package review_test

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/internal/workspace/policy"
	"github.com/sable/sable/native"
	"github.com/sable/sable/tools"
)

const conflict = "it changed on the host meanwhile"

func TestWhatTheHostChangedIsRefused(t *testing.T) {
	eachView(t, func(t *testing.T, backend sable.Backend) {
		dir := folder(t, "mkdir d emptied; for f in d/{during,after,touched,removed,deleted,plain,from,hosts} emptied/f; do echo $f > $f; done")
		sandbox := open(t, backend, sable.Spec{Workspace: dir, Review: true})
		defer sandbox.Close()
		inside(t, sandbox, "bash", "-ec", "rm -r emptied; cd d; for f in during after touched removed plain both same; do echo code > $f; done; rm deleted; mv from to")
		// The size and the time stay, as after an editor's undo or rsync.
		onHost(t, dir, "cd d; echo D/DURING > during; touch -r plain during; echo host > hosts")
		must(t, sandbox.Close())
		onHost(t, dir, "echo host > emptied/new; cd d; for f in after deleted both to; do echo host > $f; done; echo code > same; cp touched t; mv t touched; rm removed")

		same(t, "refused", apply(t, sandbox.ID()), map[string]string{
			"d/during": conflict, "d/after": conflict, "d/removed": conflict, "d/deleted": conflict, "d/both": conflict, "d/to": conflict,
			"d/from": "it was moved to a file that is refused", "emptied": "the host's folder is not empty",
		})
		same(t, "the folder", files(t, dir), map[string]string{
			"d/during": "D/DURING", "d/after": "host", "d/deleted": "host", "d/both": "host", "d/to": "host", "d/from": "d/from", "d/hosts": "host", "emptied/new": "host",
			"d/touched": "code", "d/plain": "code", "d/same": "code",
		})

		// A patch must not undo the host's work unasked.
		patch, omitted := diff(t, sandbox.ID())
		same(t, "not in the patch", omitted, []string{"d/deleted", "d/during", "emptied"})
		named, _ := diff(t, sandbox.ID(), "d/during")
		if !strings.Contains(patch, "-d/after\n+code\n") || strings.Contains(patch, "host") || !strings.HasSuffix(named, "-D/DURING\n+code\n") {
			t.Errorf("got\n%s\nand\n%s", patch, named)
		}
		onHost(t, dir, "echo d/after > d/after")
		same(t, "once the host's edit is undone", apply(t, sandbox.ID(), "d/after"), nothing)
	})
}

func TestApplyFollowsNoLink(t *testing.T) {
	outside := folder(t, "echo canary > f")
	dir := folder(t, "mkdir swapped inward bycode .git; for f in swapped/f inward/f bycode/f .git/f linked; do echo canary > $f; done; ln -s "+outside+" old; ln "+outside+"/f hard")
	id := edit(t, native.New(), sable.Spec{Workspace: dir},
		"rm -r bycode old; ln -s "+outside+" bycode; mkdir old; for f in swapped/f swapped/new inward/f old/f linked hard; do echo code > $f; done")
	onHost(t, dir, "rm -r swapped inward linked; ln -s "+outside+" swapped; ln -s .git inward; ln -s "+outside+"/f linked")
	const noFolder = "a link or a file stands where its folder was"
	same(t, "refused", apply(t, id), map[string]string{"swapped/f": noFolder, "swapped/new": noFolder, "inward/f": noFolder, "linked": conflict})
	same(t, "outside", files(t, outside), map[string]string{"f": "canary"})
	got := files(t, dir)
	same(t, "inside", []string{got[".git/f"], got["old/f"], got["hard"], got["bycode"]}, []string{"canary", "code", "code", outside})

	must(t, os.Rename(dir, dir+"-moved"))
	must(t, os.Symlink(outside, dir))
	if _, err := review.Apply(t.Context(), id, nil, unrecorded); !errors.Is(err, sable.ErrInvalid) {
		t.Errorf("with a link in the workspace's place: %v", err)
	}
}

func TestGuardsHold(t *testing.T) {
	eachView(t, func(t *testing.T, backend sable.Backend) {
		dir := folder(t, "mkdir -p .git app keys lib; echo secret | tee .env app/.env keys/id; echo x | tee .git/config app/code suid plain; chmod 4755 suid; mkfifo pipe")
		before := tree(t, dir)
		time.Sleep(policy.LongestSettling) // until then, a new file beside a hidden one is not shown
		id := edit(t, backend, sable.Spec{Workspace: dir, Hide: []string{"keys", "*.pem"}}, `
			[ -z "$(cat .env app/.env; ls keys)" ]
			echo code | tee .git/config .git/new
			mv app moved || true; cp suid copied; rm plain; mkfifo plain made
			mkdir -p new/.git lib/.GIT lib/keys; echo code | tee new/.git/config lib/.GIT/config lib/keys/id`)
		same(t, "pending", pending(t, id), []string{
			"deleted app/code", "created copied", "created lib/.GIT git", "created lib/.GIT/config git", "created lib/keys held", "created lib/keys/id held",
			"created moved", "created moved/code", "created new", "created new/.git git", "created new/.git/config git", "deleted plain",
		})
		home, _ := filepath.EvalSymlinks(os.Getenv("SABLE_HOME"))
		for rel, content := range files(t, filepath.Join(home, "changes", id)) {
			if strings.Contains(content, "secret") {
				t.Errorf("%s holds what is hidden", rel)
			}
		}
		if patch, _ := diff(t, id); strings.Contains(strings.ToLower(patch), ".git/") {
			t.Errorf("git would refuse this patch:\n%s", patch)
		}

		onHost(t, dir, "mkdir lib/.GIT lib/keys") // from now on the host protects these
		const held = "it is applied only when it is named"
		same(t, "refused", apply(t, id, "."), map[string]string{"new/.git": held, "new/.git/config": held, "lib/keys/id": protected})
		same(t, "refused by name", apply(t, id, "new/.git"), nothing)
		after := tree(t, dir)
		for _, rel := range []string{".env", "app/.env", "keys/id", ".git/config", ".git/new", "lib/.GIT/config", "suid", "pipe"} {
			same(t, rel, after[rel], before[rel])
		}
		same(t, "what is new", []entry{after["copied"], after["new/.git/config"]}, []entry{{0o755, "x\n"}, {0o644, "code\n"}})
	})
}

func TestNamedPaths(t *testing.T) {
	dir := folder(t, "mkdir d; echo old | tee a ab d/x")
	id := edit(t, native.New(), sable.Spec{Workspace: dir}, `mkdir -p n/deep; echo new | tee a ab d/x d/y n/deep/f n/other $'\e' w h`)
	if _, err := review.Apply(t.Context(), id, []string{"a", "../a"}, unrecorded); !errors.Is(err, sable.ErrInvalid) || files(t, dir)["a"] != "old" {
		t.Errorf("with a path that names nothing: %v", err)
	}
	same(t, "refused", apply(t, id, "./a", "d/", "n/deep/f", `"\x1b"`, "/workspace/w", dir+"/h"), nothing)
	same(t, "the folder", files(t, dir), map[string]string{"a": "new", "ab": "old", "d/x": "new", "d/y": "new", "n/deep/f": "new", "\x1b": "new", "w": "new", "h": "new"})
	same(t, "pending", pending(t, id), []string{"modified ab", "created n/other"})
}

func TestNothingHappensUnrecorded(t *testing.T) {
	dir := folder(t, "true")
	id := edit(t, native.New(), sable.Spec{Workspace: dir}, "echo new > f")
	broken := func(*review.Report) error { return fs.ErrClosed }
	if _, err := review.Apply(t.Context(), id, nil, broken); !errors.Is(err, fs.ErrClosed) || !errors.Is(review.Discard(id, broken), fs.ErrClosed) {
		t.Errorf("got %v", err)
	}
	same(t, "the folder", files(t, dir), nothing)
	same(t, "pending", pending(t, id), []string{"created f"})

	must(t, os.WriteFile(filepath.Join(os.Getenv("SABLE_HOME"), "changes", id, "blobs/1.new"), []byte("bad\n"), 0o644))
	same(t, "with other content than was reviewed", apply(t, id), map[string]string{"f": "what is stored is damaged"})
	same(t, "the folder", files(t, dir), nothing)
}

func TestBombsAreHeldAndCanBeDiscarded(t *testing.T) {
	dir := folder(t, "true")
	d, id := begin(t.Context(), t, true, dir)
	view, err := d.View(t.Context())
	must(t, err)
	d.Use()
	onHost(t, view.Host, "truncate -s 5M huge; truncate -s 256K small; head -c 512K /dev/zero > x1; ln x1 x2; ln x1 x3")
	onHost(t, view.Host, "mkdir -p "+strings.Repeat("d/", 300)+"; chmod 500 "+strings.Repeat("d/", 250))
	must(t, d.Release())
	const held = "it is applied only when it is named"
	same(t, "refused", apply(t, id), map[string]string{"huge": held, "x3": held, strings.Repeat("d/", 201) + "d": "it could not be read"})
	same(t, "refused by name", apply(t, id, "huge"), nothing)
	same(t, "the size", len(files(t, dir)["huge"]), 5<<20)
	must(t, review.Discard(id, unrecorded))
	if _, err := os.Lstat(filepath.Join(os.Getenv("SABLE_HOME"), "changes", id)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after discard: %v", err)
	}
}

func TestARunningSandboxCanOnlyBeLookedAt(t *testing.T) {
	eachView(t, func(t *testing.T, backend sable.Backend) {
		dir, data := folder(t, "echo old > f"), folder(t, "echo data > in")
		sandbox := open(t, backend, sable.Spec{Workspace: dir, Review: true, Mounts: []sable.Mount{{Host: data, Guest: "/workspace/mnt/data"}}})
		defer sandbox.Close()
		inside(t, sandbox, "cp", "mnt/data/in", "f")
		if patch, _ := diff(t, sandbox.ID()); !strings.HasSuffix(patch, "-old\n+data\n") {
			t.Errorf("got %s", patch)
		}
		same(t, "pending", pending(t, sandbox.ID()), []string{"modified f"})
		if _, err := review.Apply(t.Context(), sandbox.ID(), nil, unrecorded); !errors.Is(err, sable.ErrInvalid) || !errors.Is(review.Discard(sandbox.ID(), unrecorded), sable.ErrInvalid) {
			t.Errorf("got %v", err)
		}
		must(t, sandbox.WriteFile(t.Context(), "f", []byte("old\n")))
		must(t, sandbox.Close())
		if _, err := review.Resolve(sandbox.ID()); !errors.Is(err, review.ErrSettled) {
			t.Errorf("with no net change: %v", err)
		}
	})
}

func TestToolsKeepTheChangesAcrossAReset(t *testing.T) {
	eachView(t, func(t *testing.T, backend sable.Backend) {
		dir := folder(t, "mkdir app d; echo secret | tee .env app/.env; echo old | tee gone d/f app/code")
		before := tree(t, dir)
		set := tools.New(backend, sable.Spec{Workspace: dir, Review: true})
		defer set.Close()
		call := func(name, arguments string) *sable.Result {
			out, err := set.Call(t.Context(), name, []byte(arguments))
			must(t, err)
			if out.IsError {
				t.Fatal(out.Text)
			}
			return out.Result
		}
		first := call("run_command", `{"command": "echo one > d/f; rm gone; mv app moved && ln -s moved app; true"}`)
		call("reset_sandbox", "{}")
		second := call("run_command", `{"command": "cat d/f .env app/.env moved/.env gone 2>/dev/null; echo two >> d/f"}`)
		same(t, "what the second sandbox reads", second.Stdout, "one\n")
		must(t, set.Close())
		same(t, "the folder", tree(t, dir), before)
		id, err := review.Resolve(second.SandboxID[:12])
		must(t, err)
		same(t, "the set", id, first.SandboxID)
		apply(t, id)
		same(t, "the folder", files(t, dir), map[string]string{".env": "secret", "app/.env": "secret", "d/f": "one\ntwo", "moved/code": "old"})
	})
}

func TestWhatWouldBypassTheReviewIsRefused(t *testing.T) {
	dir := folder(t, "mkdir sub; touch f")
	t.Setenv("SABLE_HOME", filepath.Join(folder(t, "true"), "home"))
	for want, spec := range map[string]sable.Spec{
		"add Workspace":    {},
		"needs a folder":   {Workspace: dir + "/f"},
		"without review":   {Workspace: dir, Mounts: []sable.Mount{{Host: dir + "/sub", Guest: "/sub", Writable: true}}},
		"would let":        {Workspace: dir + "/sub", Mounts: []sable.Mount{{Host: dir, Guest: "/all", Writable: true}}},
		"must lie apart":   {Workspace: filepath.Dir(os.Getenv("SABLE_HOME")), UnsafeMounts: true},
		"not an isolation": {Workspace: dir, Isolation: "none"},
	} {
		spec.Review = true
		if _, err := sable.Open(t.Context(), native.New(), spec); !errors.Is(err, sable.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	if left, _ := filepath.Glob(os.Getenv("SABLE_HOME") + "/changes/*"); left != nil {
		t.Errorf("a failed start left %v", left)
	}
	if _, err := sable.NewPool(t.Context(), native.New(), sable.Spec{Workspace: dir, Review: true}, sable.PoolOptions{}); !errors.Is(err, sable.ErrInvalid) {
		t.Errorf("a pool: %v", err)
	}
	// A pool's sandbox has the folder itself.
	pool, err := sable.NewPool(t.Context(), native.New(), sable.Spec{Workspace: dir}, sable.PoolOptions{Size: 1})
	must(t, err)
	defer pool.Close()
	same(t, "pending", pending(t, edit(t, pool.Backend(), sable.Spec{Workspace: dir}, "rm f")), []string{"deleted f"})
}

func TestALongFileGetsSmallHunks(t *testing.T) {
	testenv.Program(t, "git")
	dir := folder(t, "seq 5000 > f; seq 1300000 > big; echo 'echo hello' > script")
	id := edit(t, native.New(), sable.Spec{Workspace: dir}, `sed -i '/0$/s/$/x/' f; echo more >> big; printf 'echo hidden from a reader\n\0' >> script`)
	patch, _ := diff(t, id)
	same(t, "hunks", strings.Count(patch, "\n@@ "), 500)
	if !strings.Contains(patch, "\n# +echo hidden from a reader\n") {
		t.Error("a NUL hid a script's text")
	}
	gitApply(t, dir, patch)
	set, err := review.Open(id)
	must(t, err)
	defer set.Close()
	states, err := set.States()
	must(t, err)
	same(t, "after git apply", states, []review.State{review.Present, review.Present, review.Present})
}

// failingGate is a back end that turns out to have no gate.
type failingGate struct{ backend.Backend }

func (b failingGate) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	if plan.Gate != nil {
		return nil, backend.ErrNoGate
	}
	return b.Backend.Start(ctx, plan)
}

func TestASeriesGoesOnWithTheCopyThatStoodInForTheGate(t *testing.T) {
	var series review.Series
	var id string
	dir := folder(t, "true")
	for range 2 {
		sandbox, err := sable.Open(series.Join(t.Context()), backend.Only(failingGate{nativeBackend()}), sable.Spec{Workspace: dir, Review: true})
		must(t, err)
		inside(t, sandbox, "sh", "-c", "echo more >> f")
		same(t, "the view", sandbox.Policy().Review, review.Copy)
		must(t, sandbox.Close())
		id = cmp.Or(id, sandbox.ID())
	}
	must(t, series.Close())
	same(t, "refused", apply(t, id), nothing)
	same(t, "the folder", files(t, dir), map[string]string{"f": "more\nmore"})
}
