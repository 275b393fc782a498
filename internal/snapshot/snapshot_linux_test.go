package snapshot

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/sable/sable/internal/wire"
)

// survey describes a tree the slow way.
func survey(root string) map[string]string {
	all := map[string]string{}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		info, _ := entry.Info()
		target, _ := os.Readlink(path)
		sum := ""
		if data, _ := os.ReadFile(path); info.Mode().IsRegular() {
			sum = fmt.Sprintf("%x", sha256.Sum256(data))
		}
		all[path] = fmt.Sprint(info.Mode(), sum, target)
		return nil
	})
	return all
}

// The edits follow each other faster than a file's time stamp can tell.
func TestADiffTurnsOneTreeIntoTheNext(t *testing.T) {
	root, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	set, err := Open([]string{root})
	if err != nil {
		t.Fatal(err)
	}
	path := func() string {
		return filepath.Join(root, []string{"a", "b", "\xff\n", "a/a", "a/b", "b/a", "a/a/a"}[random.IntN(7)])
	}
	known, tree, changes := survey(root), set.Take(nil, 1<<20), 0
	for round := range 600 {
		for range random.IntN(5) {
			switch random.IntN(7) { // an edit that the tree does not allow is skipped
			case 0, 1:
				_ = os.WriteFile(path(), []byte{byte(random.IntN(2))}, 0o644)
			case 2:
				_ = os.Mkdir(path(), 0o755)
			case 3:
				_ = os.RemoveAll(path())
			case 4:
				_ = os.Rename(path(), path())
			case 5:
				_ = os.Symlink("missing/"+fmt.Sprint(random.IntN(2)), path())
			case 6:
				_ = os.Chmod(path(), 0o700+fs.FileMode(random.IntN(2)))
			}
		}
		next := set.Take(tree, 1<<20)
		Diff(tree, next, func(e wire.Entry) {
			was, existed := known[string(e.Path)]
			now := fmt.Sprint(e.Mode, e.SHA256, string(e.Target))
			if changes++; existed == (e.Change == wire.Created) || was == now && e.Change == wire.Modified {
				t.Fatalf("round %d: %+v is no change from %q", round, e, was)
			}
			if known[string(e.Path)] = now; e.Change == wire.Deleted {
				delete(known, string(e.Path))
			}
		})
		if tree = next; !maps.Equal(known, survey(root)) {
			t.Fatalf("round %d: the diffs give %q, and the tree is %q", round, known, survey(root))
		}
	}
	if changes < 200 {
		t.Errorf("only %d changes were tried", changes)
	}
}
