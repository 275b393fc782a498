package review_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/undo"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/native"
)

const changedSince = "it has changed since"

// exactly is tree with the times of the files and the owners.
func exactly(t failer, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	w := &writer{dir: dir}
	for rel, e := range tree(t, dir) {
		all[rel] = fmt.Sprintf("%v %q", e.Mode, e.Content)
		if found := w.entry(rel); found != nil && e.Mode.IsRegular() {
			all[rel] += fmt.Sprint(" ", found.MTime, found.UID, found.GID)
		}
	}
	return all
}

// randomEdits draws from few names and contents, so that names are reused and files are alike.
func randomEdits(t *rapid.T, w *writer, least, most int, ops ...string) {
	for range rapid.IntRange(least, most).Draw(t, "edits") {
		pick := func(wanted func(*journal.Entry) bool) string {
			found := slices.DeleteFunc(w.beneath("."), func(rel string) bool { return !wanted(w.entry(rel)) })
			return rapid.SampledFrom(found).Draw(t, "entry")
		}
		fresh := filepath.Join(pick(func(e *journal.Entry) bool { return e.Mode.IsDir() }), rapid.SampledFrom([]string{"a", "b", "c", "A", ".env", "\xff\n"}).Draw(t, "name"))
		old, data := pick(func(*journal.Entry) bool { return true }), rapid.SampledFrom([]string{"one\n", "two\n", "", "one\ntwo\n"}).Draw(t, "data")
		op := rapid.SampledFrom(ops).Draw(t, "op")
		if e := w.entry(fresh); op == "write" && (e == nil || e.Mode.IsRegular()) {
			w.write(fresh, data)
			// No two versions of a path are written in one tick of the clock, as no two calls are.
			_ = os.Chtimes(w.at(fresh), time.Time{}, time.Now())
		}
		switch {
		case op == "mkdir":
			w.change(fresh, func(p string) error { return os.Mkdir(p, 0o755) })
		case op == "symlink":
			w.change(fresh, func(p string) error { return os.Symlink("to "+data, p) })
		case old == "":
		case op == "append" && w.entry(old).Mode.IsRegular():
			w.add(old, data, os.O_APPEND)
		case op == "chmod" && w.entry(old).Link == "":
			mode := rapid.SampledFrom([]fs.FileMode{0o700, 0o755, 0o750 | fs.ModeSticky}).Draw(t, "mode")
			w.change(old, func(p string) error { return os.Chmod(p, mode) })
		case op == "touch" && w.entry(old).Link == "":
			w.change(old, func(p string) error { return os.Chtimes(p, time.Time{}, time.Now()) })
		case op == "remove":
			w.remove(old)
		case op == "rename":
			w.rename(old, fresh)
		}
	}
}

func TestUndoAndRedoGiveTheSameTrees(t *testing.T) {
	top := t.TempDir()
	t.Setenv("SABLE_HOME", top+"/home")
	rapid.Check(t, func(t *rapid.T) {
		must(t, os.RemoveAll(top+"/home"))
		dir, err := os.MkdirTemp(top, "")
		must(t, err)
		builder := newWriter(t, dir)
		builder.call(func() { randomEdits(t, builder, 8, 20, "write", "write", "write", "mkdir", "symlink") })
		must(t, builder.store.Close())

		w := newWriter(t, dir)
		defer w.store.Close()
		w.hashes = rapid.Bool().Draw(t, "hashes")
		trees, calls := []map[string]string{exactly(t, dir)}, []string{}
		for left := rapid.IntRange(1, 3).Draw(t, "calls"); left > 0; left-- {
			call := w.begin()
			randomEdits(t, w, 2, 10, "rename", "write", "append", "remove", "rename", "chmod", "mkdir", "symlink", "touch")
			if len(w.found) > 0 {
				trees, calls = append(trees, exactly(t, dir)), append(calls, call)
			}
			w.end(left == 1 && rapid.Bool().Draw(t, "killed"))
		}
		if len(calls) == 0 {
			t.Skip()
		}

		singly := rapid.IntRange(0, len(calls)).Draw(t, "calls that are undone one by one")
		for range singly {
			undoAll(t, calls[len(trees)-2])
			trees = trees[:len(trees)-1]
			same(t, "the folder after the undo of a call", exactly(t, dir), trees[len(trees)-1])
		}
		redo := undoAll(t, w.id)
		same(t, "the folder after the undo", exactly(t, dir), trees[0])
		same(t, "the id of a second undo", undoAll(t, w.id), "")
		same(t, "the folder after a second undo", exactly(t, dir), trees[0])
		if redo == "" {
			same(t, "what there was to undo", trees[len(trees)-1], trees[0])
			return
		}
		undoAll(t, redo)
		same(t, "the folder after the redo", exactly(t, dir), trees[len(trees)-1])
		undoAll(t, w.id)
		same(t, "the folder after the undo that follows the redo", exactly(t, dir), trees[0])
	})
}

func writing(t *testing.T, line string) *writer {
	t.Setenv("SABLE_HOME", t.TempDir())
	w := newWriter(t, folder(t, line))
	t.Cleanup(func() { w.store.Close() })
	return w
}

func TestUndoRefusesWhatOthersChanged(t *testing.T) {
	w := writing(t, "mkdir gone; for f in edited deleted between moved mine ok gone/f; do echo $f > $f; done")
	w.call(func() {
		w.write("edited", "code\n")
		w.write("between", "code\n")
		w.write("ok", "code\n")
		w.remove("deleted")
		w.remove("gone")
		w.rename("moved", "here")
		w.rename("mine", "there")
		w.change("new", func(p string) error { return os.Mkdir(p, 0o755) })
		w.write("new/code", "code\n")
	})
	onHost(t, w.dir, "echo user >> between")
	second := w.call(func() { w.write("between", "code again\n") })
	onHost(t, w.dir, "echo user | tee edited deleted moved there new/user")

	_, refused := undone(t, w.id)
	same(t, "refused", refused, map[string]string{
		"edited": changedSince, "deleted": changedSince, "moved": changedSince, "there": changedSince,
		"between": "someone else changed it in the meantime too", "here": "it was moved from a path that is not put back",
		"mine": "its content was moved or added to, and that file has changed since", "new": "the host's folder is not empty",
	})
	undoAll(t, second)
	same(t, "the folder", files(t, w.dir), map[string]string{
		"edited": "user", "deleted": "user", "moved": "user", "there": "user", "new/user": "user",
		"between": "code\nuser", "here": "moved", "ok": "ok", "gone/f": "gone/f",
	})
}

func TestAKilledStepDoesNotTakeLaterEditsForItsOwn(t *testing.T) {
	w := writing(t, "echo old | tee edited ok")
	w.begin()
	w.write("edited", "code\n")
	w.write("ok", "code\n")
	w.end(true)
	time.Sleep(journal.Slack + 50*time.Millisecond)
	onHost(t, w.dir, "echo user > edited")
	_, refused := undone(t, w.id)
	same(t, "refused", slices.Collect(maps.Keys(refused)), []string{"edited"})
	same(t, "the folder", files(t, w.dir), map[string]string{"edited": "user", "ok": "old"})
}

func TestUndoTakesPathsAndLeavesOpenSteps(t *testing.T) {
	w := writing(t, "mkdir -p a/b; for f in a/b/f a/g moved open; do echo $f > $f; done")
	w.call(func() {
		w.remove("a")
		w.rename("moved", "here")
	})
	w.begin()
	w.remove("open")
	defer w.end(false)
	undoAll(t, w.id, filepath.Join(w.dir, "a/b/f"))
	_, refused := undone(t, w.id, "here")
	same(t, "refused", refused, map[string]string{"here": "it was moved from a path that is not put back"})
	same(t, "the folder", files(t, w.dir), map[string]string{"a/b/f": "a/b/f", "here": "moved"})
	if _, err := tryUndo(t.Context(), review.Keeping{}, w.id, "never"); err == nil || !strings.Contains(err.Error(), "nothing at or beneath") {
		t.Errorf("got %v", err)
	}
	undoAll(t, w.id)
	same(t, "the folder", files(t, w.dir), map[string]string{"a/b/f": "a/b/f", "a/g": "a/g", "moved": "moved"})
}

func TestAMoveIsUndoneWithoutACopy(t *testing.T) {
	w := writing(t, "mkdir big; head -c 3M /dev/urandom > big/data; echo secret > big/.env; chmod 2750 big; touch -d 2001-01-01 big; chown -R 7:8 big || true")
	before, folder, inode := exactly(t, w.dir), w.entry("big"), w.entry("big/data").Ino
	w.call(func() { w.rename("big", "moved") })
	report, err := tryUndo(t.Context(), review.Keeping{Size: 100 << 10}, w.id)
	must(t, err)
	same(t, "refused", len(report.Refused), 0)
	same(t, "the folder", exactly(t, w.dir), before)
	now := w.entry("big")
	same(t, "the inode, and the folder's time and owner", []any{w.entry("big/data").Ino, now.MTime, now.UID, now.GID}, []any{inode, folder.MTime, folder.UID, folder.GID})
}

func TestUndoRefusesWhatItCouldNotTakeBack(t *testing.T) {
	w := writing(t, "true")
	w.call(func() {
		w.write("large", strings.Repeat("x", 200<<10))
		w.write("small", "x")
	})
	report, err := tryUndo(t.Context(), review.Keeping{Size: 100 << 10}, w.id)
	must(t, err)
	for c, why := range report.Refused {
		if c.Path != "large" || !errors.Is(why, review.ErrNotKept) || !strings.Contains(why.Error(), "UndoSize") {
			t.Errorf("%s: %v", c.Path, why)
		}
	}
	same(t, "what is left", slices.Collect(maps.Keys(files(t, w.dir))), []string{"large"})
	report, err = tryUndo(t.Context(), review.Keeping{Off: true}, w.id)
	must(t, err)
	same(t, "the id and the folder", []any{report.ID, len(files(t, w.dir))}, []any{"", 0})
}

// An undo that is copied away before each of its writes is one that was killed there.
func TestAKilledUndoIsFinishedByTheNext(t *testing.T) {
	top := t.TempDir()
	t.Setenv("SABLE_HOME", top+"/now/home")
	onHost(t, top, "mkdir -p now/dir/d; cd now/dir; for f in left right d/f log edited; do echo $f > $f; done")
	w := newWriter(t, top+"/now/dir")
	w.hashes = true
	before := exactly(t, w.dir)
	w.call(func() {
		w.rename("left", "t")
		w.rename("right", "left")
		w.rename("t", "right")
		w.rename("d", "e")
		w.write("d", "a file now\n")
		w.add("log", "more\n", os.O_APPEND)
		w.write("edited", "code\n")
	})
	must(t, w.store.Close())
	after, kills := exactly(t, w.dir), 0
	restore := review.OnWrite(func(bool) error {
		kills++
		onHost(t, top, fmt.Sprint("cp -a now killed", kills))
		return nil
	})
	undoAll(t, w.id)
	restore()
	for i := 1; i <= kills; i++ {
		onHost(t, top, fmt.Sprint("rm -r now; mv killed", i, " now; find now/home -name log -exec touch {} +"))
		redo := undoAll(t, w.id)
		same(t, fmt.Sprint("the folder after a kill at write ", i), exactly(t, w.dir), before)
		undoAll(t, redo)
		same(t, fmt.Sprint("the redo after a kill at write ", i), exactly(t, w.dir), after)
	}
}

func TestALogIsNotTakenOnTrust(t *testing.T) {
	w := writing(t, "mkdir inner; echo old > f")
	outside := folder(t, "echo secret > secret")
	w.call(func() { w.remove("f") })
	kept, err := undo.Of(w.id)
	must(t, err)
	step := kept.Steps[0].Dir
	log, err := os.ReadFile(step + "/log")
	must(t, err)
	for _, bad := range [][2]string{
		{`"path":"f"`, `"path":"../f"`}, {`"path":"f"`, `"path":"/f"`}, {`"path":"f"`, `"folder":1,"path":"f"`},
		{`"size":4`, `"size":-4`}, {`"version":1`, `"version":99`}, {`{"op":"left"`, `junk`},
	} {
		must(t, os.WriteFile(step+"/log", []byte(strings.ReplaceAll(string(log), bad[0], bad[1])), 0o600))
		if _, err := tryUndo(t.Context(), review.Keeping{}, w.id); err == nil || !strings.Contains(err.Error(), "cannot read the changes") {
			t.Errorf("with %s: got %v", bad[1], err)
		}
	}
	must(t, os.WriteFile(step+"/log", log, 0o600))
	onHost(t, step, "ln -sf "+outside+"/secret 1")
	_, refused := undone(t, w.id)
	same(t, "with a link for the original", []int{len(refused), len(files(t, w.dir))}, []int{1, 0})
}

func TestUndoOfASandboxGivesTheFolderThatItFound(t *testing.T) {
	testenv.Slow(t)
	python, top := testenv.Program(t, "/usr/bin/python3"), folder(t, "true") // the sandbox's own
	t.Setenv("SABLE_HOME", t.TempDir())
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(top, "")
		must(t, err)
		build := exec.Command(python, "-ISc", editor, steps(10, 25, []int{0o755, 0o700, 0o750}, "write", "mkdir", "write", "write", "symlink", "chmod").Draw(t, "start"))
		build.Dir = dir
		must(t, build.Run())
		backend := native.New()
		if rapid.Bool().Draw(t, "copied") {
			backend = copying()
		}
		sandbox := open(t, backend, sable.Spec{Workspace: dir})
		defer sandbox.Close()
		trees, calls := []map[string]string{exactly(t, dir)}, []string{}
		// The gate notes a change of mode only for the name that it is made through.
		either := rapid.SampledFrom([]string{"chmod", "link"}).Draw(t, "either")
		for range rapid.IntRange(1, 3).Draw(t, "calls") {
			edits := steps(3, 12, []int{0o755, 0o700, 0o1777, 0o644, 0o555, 0o444, 0o311, 0o200, 0}, "write", "splice", "rename", "rename", either, "mkdir", "symlink", "remove",
				"replace with a file", "replace with a folder", "replace with a link", "overwrite in disguise").Draw(t, "edits")
			result, err := sandbox.Exec(context.Background(), sable.Command{Argv: []string{"python3", "-ISc", editor, edits}})
			must(t, err)
			if _, err := review.FindSteps(result.ID); err == nil {
				trees, calls = append(trees, exactly(t, dir)), append(calls, result.ID)
			}
		}
		if len(calls) == 0 {
			same(t, "the folder after calls that kept nothing", exactly(t, dir), trees[0])
			return
		}
		if rapid.Bool().Draw(t, "the last call first") {
			undoAll(t, calls[len(calls)-1])
			trees = trees[:len(trees)-1]
			same(t, "the folder after the undo of a call", exactly(t, dir), trees[len(trees)-1])
		}
		redo := undoAll(t, sandbox.ID())
		same(t, "the folder after the undo", exactly(t, dir), trees[0])
		if redo != "" {
			undoAll(t, redo)
		}
		same(t, "the folder after the redo", exactly(t, dir), trees[len(trees)-1])
	})
}
