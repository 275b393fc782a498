package review_test

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/native"
)

const movedAway = "it was moved to a file that is refused"

// A person who interrupts an apply may well discard the rest.
func TestAMovedFileIsOnTheHostAtEveryStep(t *testing.T) {
	dir := folder(t, "mkdir src; for f in src/a src/b conf log log.1 edited; do echo $f > $f; done")
	id := edit(t, native.New(), sable.Spec{Workspace: dir},
		"mv src to; mv conf conf.bak; echo new > conf; mv log.1 log.2; mv log log.1; echo new > log; mv edited later; echo more >> later")
	for steps := 0; ; steps++ {
		report, err := review.Apply(&stopAfter{context.Background(), min(steps, 1)}, id, nil, unrecorded)
		must(t, err)
		now := files(t, dir)
		for _, content := range []string{"src/a", "src/b", "conf", "log", "log.1", "edited"} {
			if !slices.ContainsFunc(slices.Collect(maps.Values(now)), func(has string) bool { return strings.TrimSuffix(has, "\nmore") == content }) {
				t.Fatalf("after %d steps, what %s held is gone: %q", steps, content, now)
			}
		}
		if len(report.Refused) == 0 {
			same(t, "the folder", now, map[string]string{
				"to/a": "src/a", "to/b": "src/b", "conf.bak": "conf", "conf": "new", "log.2": "log.1", "log.1": "log", "log": "new", "later": "edited\nmore",
			})
			return
		}
		if steps > 20 {
			t.Fatalf("it does not end: %v", report.Refused)
		}
	}
}

func TestAFileStaysIfItsNewPlaceIsRefused(t *testing.T) {
	dir := folder(t, "mkdir removed; for f in orphan secret conf log log.1 log.2 left right twice; do echo $f > $f; done; echo data > sparse; truncate -s 3M sparse")
	id := edit(t, native.New(), sable.Spec{Workspace: dir, Hide: []string{"keys"}, Limits: sable.Limits{Disk: 4 << 20}}, `
		mv orphan removed; mkdir keys; mv secret keys; mv conf conf.bak; echo new > conf; mv log.1 log.2; mv log log.1
		mv left t; mv right left; mv t right; cp twice once; mv twice again; truncate -s 3M first; cp --sparse=always sparse image; rm sparse`)
	onHost(t, dir, "rmdir removed; mkdir keys; echo host | tee conf.bak log.2 left again")
	same(t, "refused", apply(t, id), map[string]string{
		"removed/orphan": "the host does not have its folder", "keys/secret": "it is hidden or protected on the host", "image": "it is applied only when it is named",
		"conf.bak": conflict, "log.2": conflict, "left": conflict, "again": conflict,
		"orphan": movedAway, "secret": movedAway, "conf": movedAway, "log.1": movedAway, "log": movedAway, "right": movedAway, "sparse": movedAway,
	})
	same(t, "refused by name", apply(t, id, "conf", "image", "sparse"), nothing)
}

func TestAFileStaysIfItWasEditedOnItsWayToARefusedPlace(t *testing.T) {
	dir := folder(t, "seq 100 > deleted; seq 200 300 > replaced; seq 400 500 > edited; seq 600 700 > unrelated; echo x > file")
	id := edit(t, native.New(), sable.Spec{Workspace: dir}, `
		mv deleted one; mv replaced two; echo new > replaced; cp edited three; rm unrelated; echo more | tee -a one two three edited
		mv file t; mkdir file; mv t four; echo new > file/new`)
	onHost(t, dir, "echo host | tee one two three four")
	const partRefused = "it is part of a replacement of which another part is refused"
	same(t, "refused", apply(t, id), map[string]string{
		"one": conflict, "two": conflict, "three": conflict, "four": conflict, "deleted": movedAway, "replaced": movedAway, "file": movedAway, "file/new": partRefused,
	})
}

func TestChangesStayPendingUnlessTheirEndIsRecorded(t *testing.T) {
	id := edit(t, native.New(), sable.Spec{Workspace: folder(t, "true")}, "echo new > f")
	_, err := review.Apply(t.Context(), id, nil, func(r *review.Report) error {
		if r.Action == review.Applied {
			return fs.ErrClosed
		}
		return nil
	})
	if !errors.Is(err, fs.ErrClosed) {
		t.Fatalf("got %v", err)
	}
	same(t, "refused", apply(t, id), nothing)
}

// caseless makes a folder in which names ignore case, as they do on macOS and Windows.
func caseless(t *testing.T) string {
	top := t.TempDir()
	if _, err := os.Stat("/sys/fs/ext4/features/casefold"); err != nil || os.Geteuid() != 0 {
		t.Skip("needs root and ext4's casefold, which the machine of rigs/vm has")
	}
	onHost(t, top, "mkdir mnt; mke2fs -q -t ext4 -O casefold image 8M; mount -o loop image mnt")
	t.Cleanup(func() { _ = exec.Command("umount", top+"/mnt").Run() })
	onHost(t, top, "mkdir mnt/dir; chattr +F mnt/dir")
	return top + "/mnt/dir"
}

func TestWhereNamesIgnoreCase(t *testing.T) {
	dir := caseless(t)
	onHost(t, dir, "mkdir Src; for f in Src/code readme notes both mine; do echo $f > $f; done")
	id := edit(t, copying(), sable.Spec{Workspace: dir}, "mv Src src; mv readme README; mv notes NOTES; mv both BOTH; echo more >> NOTES; mv mine taken")
	onHost(t, dir, "mv both t; mv t BOTH; echo host > TAKEN")
	same(t, "refused before the old name is gone", apply(t, id, "README", "BOTH"), map[string]string{"README": "the host has an entry whose name differs only in spelling"})
	same(t, "refused", apply(t, id), map[string]string{"taken": "the host has an entry whose name differs only in spelling", "mine": movedAway})
	same(t, "the folder", files(t, dir), map[string]string{"src/code": "Src/code", "README": "readme", "NOTES": "notes\nmore", "BOTH": "both", "mine": "mine", "TAKEN": "host"})
}
