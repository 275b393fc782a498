package fsdiff

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/sable/sable/internal/protocol"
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
	if changes := follow(t, set, root, random, 600); changes < 200 {
		t.Errorf("only %d changes were tried", changes)
	}
}

func edit(root string, random *rand.Rand) {
	path := func() string {
		return filepath.Join(root, []string{"a", "b", "\xff\n", "a/a", "a/b", "b/a", "a/a/a"}[random.IntN(7)])
	}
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

// follow edits root at random, and checks that the diffs tell all that has changed and nothing else.
func follow(t *testing.T, set *Set, root string, random *rand.Rand, rounds int) (changes int) {
	known, tree := survey(root), set.Scan(nil, 1<<20)
	for round := range rounds {
		for range random.IntN(5) {
			edit(root, random)
		}
		next := set.Scan(tree, 1<<20)
		Diff(tree, next, func(e protocol.Entry) {
			was, existed := known[string(e.Path)]
			now := fmt.Sprint(e.Mode, e.SHA256, string(e.Target))
			changes++
			if existed == (e.Change == protocol.Created) || was == now && e.Change == protocol.Modified {
				t.Fatalf("round %d: %+v is no change from %q", round, e, was)
			}
			known[string(e.Path)] = now
			if e.Change == protocol.Deleted {
				delete(known, string(e.Path))
			}
		})
		tree = next
		if !maps.Equal(known, survey(root)) {
			t.Fatalf("round %d: the diffs give %q, and the tree is %q", round, known, survey(root))
		}
	}
	return changes
}

func TestAFileRootThatIsReplacedHasChanged(t *testing.T) {
	file := filepath.Join(t.TempDir(), "mounted")
	if err := errors.Join(os.WriteFile(file, []byte("old"), 0o644), os.WriteFile(file+".new", []byte("longer"), 0o644)); err != nil {
		t.Fatal(err)
	}
	set, err := Open([]string{file})
	if err != nil {
		t.Fatal(err)
	}
	before := set.Scan(nil, 1<<20)
	if err := os.Rename(file+".new", file); err != nil {
		t.Fatal(err)
	}
	var got []protocol.Entry
	Diff(before, set.Scan(before, 1<<20), func(e protocol.Entry) { got = append(got, e) })
	if len(got) != 1 || got[0].Change != protocol.Modified || got[0].Size != 6 {
		t.Errorf("got %+v", got)
	}
}
