package review_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/layer"
	"github.com/sable/sable/internal/workspace/policy"
)

// begin starts a draft for a workspace, and perhaps more writable mounts.
func begin(ctx context.Context, t *testing.T, underReview bool, workspace string, more ...mounts.Request) (d *review.Draft, id string) {
	t.Helper()
	planned, err := mounts.Plan(append(more, mounts.Request{Host: workspace, Guest: "/workspace", Writable: true}), mounts.Policy{Hide: policy.DefaultHide(), Redact: true})
	must(t, err)
	id = strings.ToLower(rand.Text())
	d, err = review.Begin(ctx, &backend.Plan{ID: id, Mounts: planned, Disk: 1 << 20}, underReview)
	must(t, err)
	return d, id
}

// byHand writes a layer as the gate does.
type byHand struct {
	*layer.Log
	t           *testing.T
	host, files string
}

func openLayer(t *testing.T, d *review.Draft, index int, host string) *byHand {
	dir, err := d.Layers()
	must(t, err)
	d.Use()
	root, err := os.OpenRoot(dir)
	must(t, err)
	log, err := layer.Open(root, index)
	must(t, err)
	t.Cleanup(func() { log.Close(); root.Close() })
	return &byHand{log, t, host, filepath.Join(dir, layer.Files(index))}
}

// cover covers a path and the folders above it, and leaves only those in the copy.
func (l *byHand) cover(rel string, hidden bool) {
	if dir := path.Dir(rel); dir != "." {
		l.cover(dir, false)
		must(l.t, os.MkdirAll(filepath.Join(l.files, dir), 0o755))
	}
	if _, covered := l.Origins[rel]; covered {
		return
	}
	var old *journal.Entry
	if info, err := os.Lstat(filepath.Join(l.host, rel)); err == nil && !hidden {
		st := info.Sys().(*syscall.Stat_t)
		old = &journal.Entry{Mode: info.Mode(), Size: info.Size(), Ino: st.Ino, MTime: st.Mtim.Nano(), CTime: st.Ctim.Nano()}
	}
	must(l.t, l.Cover(rel, old))
}

func (l *byHand) write(rel, content string) {
	l.cover(rel, path.Base(rel) == ".env")
	must(l.t, os.MkdirAll(l.files, 0o755))
	must(l.t, os.WriteFile(filepath.Join(l.files, rel), []byte(content+"\n"), 0o644))
}

func (l *byHand) remove(rel string) {
	l.cover(rel, false)
	must(l.t, os.RemoveAll(filepath.Join(l.files, rel)))
}

func (l *byHand) end(d *review.Draft) {
	l.Close()
	must(l.t, d.Release())
}

func settled(t *testing.T, id string) {
	t.Helper()
	if set, err := review.Open(id); !errors.Is(err, review.ErrSettled) {
		t.Fatalf("got %v, and pending %v", err, pending(t, set.ID()))
	}
}

const protected = "it is hidden or protected on the host"

func TestADraftWithNoChangeLeavesNothing(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	dir := folder(t, "mkdir .git; touch .git/config")
	for _, use := range []func(*review.Draft){
		func(*review.Draft) {},
		func(d *review.Draft) { openLayer(t, d, 0, dir).Close() },
		func(d *review.Draft) {
			l := openLayer(t, d, 0, dir)
			l.write(".git/config", "private")
			l.Close()
		},
	} {
		d, id := begin(t.Context(), t, false, dir)
		use(d)
		same(t, "the kind outside a review", d.Kind(), "")
		settled(t, id)
		must(t, d.Release())
		left, _ := filepath.Glob(os.Getenv("SABLE_HOME") + "/changes/*")
		same(t, "what is left", left, []string(nil))
	}
}

func TestHeldFilesWaitInEveryFolder(t *testing.T) {
	data := folder(t, "true")
	dir := folder(t, `mkdir -p app .git/hooks .git/rebase-merge; echo old > .envrc; echo secret > .env; touch .git/rebase-merge/done
		printf 'a=1\n//host/:_authToken=secret\n' > .npmrc; echo a=1 > app/.npmrc`)
	d, id := begin(t.Context(), t, false, dir, mounts.Request{Host: data, Guest: "/data", Writable: true})
	other, l := openLayer(t, d, 0, data), openLayer(t, d, 1, dir)
	other.write(".husky/x", "code")
	other.Close()
	for _, rel := range []string{".envrc", ".env", "app/.env", ".npmrc", "app/.npmrc", ".git/hooks/pre-commit", ".git/config", ".git/sequencer/todo"} {
		l.write(rel, "code")
	}
	l.remove(".git/rebase-merge/done")
	want := []string{
		"created /data/.husky held", "created /data/.husky/x held", "created .env held", "modified .envrc held", "created .git/hooks/pre-commit git",
		"deleted .git/rebase-merge/done", "modified .npmrc held", "created app/.env held", "modified app/.npmrc held",
	}
	same(t, "pending while it runs", pending(t, id), want)
	l.end(d)
	same(t, "pending", pending(t, id), want)
	patch, _ := diff(t, id)
	named, _ := diff(t, id, ".env", ".npmrc")
	if !strings.Contains(patch, "-old\n+code\n") || !strings.Contains(named, "-a=1\n") || strings.Contains(patch+named, "secret") {
		t.Errorf("got\n%s\nand\n%s", patch, named)
	}
	const byName = "it is applied only when it is named"
	same(t, "refused", apply(t, id), map[string]string{".env": protected, ".npmrc": protected, ".git/hooks/pre-commit": byName})
	same(t, "refused with the repository named", apply(t, id, ".git"), map[string]string{".git/hooks/pre-commit": byName})
	same(t, "refused by name", apply(t, id, ".git/hooks", ".env"), map[string]string{".env": protected})
	same(t, "the other mount", files(t, data), map[string]string{".husky/x": "code"})
	same(t, "the folder", files(t, dir), map[string]string{
		".envrc": "code", ".env": "secret", "app/.env": "code", ".npmrc": "a=1\n//host/:_authToken=secret", "app/.npmrc": "code", ".git/hooks/pre-commit": "code",
	})
	onHost(t, dir, "rm .env")
	same(t, "refused once the host has none", apply(t, id, ".env"), nothing)
}

func TestALayerUnderReview(t *testing.T) {
	dir := folder(t, "mkdir app gone; for f in app/code app/.env gone/f early late; do echo old > $f; done")
	d, id := begin(t.Context(), t, true, dir)
	l := openLayer(t, d, 0, dir)
	same(t, "the kind", d.Kind(), review.Gate)
	time.Sleep(20 * time.Millisecond) // for the clock that stamps files
	onHost(t, dir, "echo host > late")
	for _, rel := range []string{"app/code", "app", "gone/f", "gone"} {
		l.remove(rel)
	}
	l.write("early", "code")
	l.write("late", "code")
	l.end(d)
	same(t, "pending", pending(t, id), []string{"deleted app/code", "modified early", "deleted gone", "deleted gone/f", "modified late"})
	same(t, "refused", apply(t, id), map[string]string{"late": conflict})
	same(t, "the folder", files(t, dir), map[string]string{"app/.env": "old", "early": "code", "late": "host"})
}

func TestASeriesGoesOnWithTheLayers(t *testing.T) {
	dir := folder(t, "true")
	var series review.Series
	var ids []string
	for _, name := range []string{".envrc", ".mcp.json"} {
		d, id := begin(series.Join(t.Context()), t, false, dir)
		l := openLayer(t, d, 0, dir)
		l.write(name, "code")
		l.end(d)
		ids = append(ids, id)
	}
	must(t, series.Close())
	id, err := review.Resolve(ids[1])
	must(t, err)
	same(t, "the set", id, ids[0])
	same(t, "pending", pending(t, id), []string{"created .envrc held", "created .mcp.json held"})
}

func TestLayersAreSealedOnlyOnceTheirGateHasEnded(t *testing.T) {
	dir := folder(t, "true")
	id, set := stored(t, dir, map[string]string{
		"set.json": `{"version":3,"sandboxes":["00000000000000aa"],"workspace":"DIR","view":"gate","disk":1000,"temp":".sable-x",
			"folders":[{"host":"DIR","guest":"/workspace","rules":{"host":"DIR","guest":"/workspace"}}]}`,
		"layers/0.log": `{"path":".envrc"}` + "\n" + `{"path":"cut sh`, "layers/0/.envrc": "half",
	})
	layers, err := os.OpenRoot(set + "/layers")
	must(t, err)
	defer layers.Close()
	log, err := layer.Open(layers, 0)
	must(t, err)
	time.AfterFunc(50*time.Millisecond, func() {
		_ = layers.WriteFile("0/.envrc", []byte("whole"), 0o644)
		log.Close()
	})
	same(t, "refused", apply(t, id), nothing)
	same(t, "the folder", files(t, dir), map[string]string{".envrc": "whole"})
}

func TestACopyFollowsAGateThatDidNotStart(t *testing.T) {
	dir := repository(t, `echo committed | tee .env.test .env.ci; git add .; git commit -qm env; echo secret | tee .env .env.ci; ln .env alias
		mkdir .ssh; echo secret > .ssh/key; printf 'a=1\n_authToken=secret\n' > .npmrc; git remote add origin https://me:secret@example.com/r`)
	d, id := begin(t.Context(), t, true, dir)
	_, err := d.Layers()
	must(t, err)
	view, err := d.View(t.Context())
	must(t, err)
	d.Use()
	same(t, "the kind", d.Kind(), review.Copy)
	seen := files(t, view.Host)
	for rel, content := range seen {
		if strings.Contains(content, "secret") {
			t.Errorf("%s holds what is hidden", rel)
		}
	}
	same(t, "the substitutes", []string{seen[".env.ci"], seen[".env.test"], seen[".npmrc"]}, []string{"committed", "committed", "a=1\n"})
	if _, err := os.Lstat(view.Host + "/.env"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a hidden file: %v", err)
	}
	onHost(t, view.Host, "touch .npmrc; echo code | tee -a .env.test .env.ci alias")
	must(t, d.Release())
	if patch, _ := diff(t, id, ".", "alias"); strings.Contains(patch, "secret") || strings.Count(patch, " committed\n+code\n") != 2 {
		t.Errorf("got\n%s", patch)
	}
	same(t, "refused", apply(t, id), map[string]string{".env.ci": protected, "alias": protected})
	now := files(t, dir)
	same(t, "the folder", []string{now[".env.ci"], now[".env.test"], now["alias"]}, []string{"secret", "committed\ncode", "secret"})
}

func TestAWorktreesGitDirectoryIsUnderReviewWithIt(t *testing.T) {
	main := repository(t, "git worktree add -q -b side ../side")
	dir := filepath.Join(filepath.Dir(main), "side")
	planned, err := mounts.Plan([]mounts.Request{{Host: main + "/.git", Guest: main + "/.git", Writable: true}, {Host: dir, Guest: "/workspace", Writable: true}}, mounts.Policy{})
	must(t, err)
	planned[0].Rules.Worktree = protocol.Text(dir)
	d, err := review.Begin(t.Context(), &backend.Plan{ID: "worktree", Mounts: planned, Disk: 1 << 20}, true)
	must(t, err)
	view, err := d.View(t.Context())
	must(t, err)
	d.Use()
	onHost(t, view.Host, gitEnv+"export GIT_DIR="+d.OtherViews()[0].Host+"/worktrees/side; echo code > f; git commit -qam code")
	must(t, d.Release())
	same(t, "before apply", git(t, dir, "git log --format=%s"), "first")
	same(t, "refused", apply(t, "worktree"), nothing)
	same(t, "after it", git(t, dir, "git log --format=%s; git status -s"), "code\nfirst")
}
