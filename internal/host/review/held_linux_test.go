package review_test

import (
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/sable/sable/internal/host/review"
)

func TestAHeldFileHoldsOnlyItsOwnMove(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	dir := folder(t, "for f in moved edited deleted later; do echo $f > $f; done")
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	in := review.NewIntake(review.Origin{Sandbox: "copies", Folders: []review.Folder{{Host: review.Name(dir), Guest: "/workspace"}}})
	var left []*review.Change
	// copyBack takes the new content of each path, which is "" for a deletion.
	copyBack := func(round int, edits map[string]string) (waiting []string) {
		_, err := in.Open()
		must(t, err)
		for rel, content := range edits {
			c := &review.Change{Path: review.Name(rel), First: round, Last: round}
			if info, err := root.Lstat(rel); err == nil {
				c.Old = review.EntryOf(info, sumOfOld, true)
			}
			if content != "" {
				c.New = &review.Entry{Mode: 0o644}
			}
			if rel[0] == '.' {
				c.Flag = review.FlagHeld
			}
			left = append(left, c)
		}
		must(t, in.Note(left, 0))
		for _, c := range left {
			if !in.Has(c) {
				must(t, errors.Join(in.Store(c, func(w io.Writer) error {
					_, err := io.WriteString(w, edits[string(c.Path)]+"\n")
					return err
				})))
			}
		}
		refused := map[*review.Change]error{}
		_, err = in.Apply(t.Context(), []*os.Root{root}, refused)
		must(t, err)
		left = slices.Collect(maps.Keys(refused))
		must(t, in.Close(left, false))
		for c, why := range refused {
			if waiting = append(waiting, string(c.Path)); !errors.Is(why, review.ErrHeld) {
				t.Errorf("%s is not just held: %v", c.Path, why)
			}
		}
		return slices.Sorted(slices.Values(waiting))
	}
	held := []string{".envrc", ".mcp.json", "moved"}
	same(t, "waiting", copyBack(1, map[string]string{".envrc": "moved", "moved": "", ".mcp.json": "new", "edited": "new", "deleted": ""}), held)
	same(t, "waiting later", copyBack(2, map[string]string{"later": ""}), held)
	same(t, "the folder", files(t, dir), map[string]string{"moved": "moved", "edited": "new"})
	same(t, "refused", apply(t, "copies"), nothing)
	same(t, "the folder", files(t, dir), map[string]string{".envrc": "moved", ".mcp.json": "new", "edited": "new"})
}
