package gate_test

import (
	_ "embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/testing/gittest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testenv.Main(m) }

//go:embed testdata/twins.py
var twins string

// describe lists a folder with its modes and contents, but for the paths that leave says to.
func describe(t *testing.T, dir string, leave func(rel string) bool) string {
	var all strings.Builder
	err := filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if rel := strings.TrimPrefix(path, dir); err == nil && !leave(rel) {
			info, _ := e.Info()
			content, _ := os.ReadFile(path)
			fmt.Fprintf(&all, "%s %s %q\n", rel, info.Mode(), content)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all.String()
}

// Whatever is hidden, held or under review, the code must find a folder like any other, and the host must keep what is its own.
func TestAGatedFolderBehavesAsAPlainOne(t *testing.T) {
	testenv.That(t, backend.CanGate(), "access to /dev/fuse")
	seeds, _ := strconv.Atoi(os.Getenv("SABLE_TEST_SEEDS"))
	for seed := range max(seeds, 6) {
		review := seed%3 == 2
		t.Run(fmt.Sprintf("seed %d, review %v", seed, review), func(t *testing.T) {
			t.Parallel()
			dir := gittest.Folder(t, `mkdir -p a/b c/.vscode .vscode d node_modules/e/.vscode
				for f in a/b/c a/d b c/.vscode/a .vscode/b .envrc a/.envrc node_modules/e/.vscode/a; do echo "host $f" > $f; done
				for f in .env a/b/.env d/.env; do echo secret > $f; done; find . -exec touch -h -d yesterday {} +`)
			unguarded := func(rel string) bool { return !review && !strings.HasPrefix(rel, "/.") }
			before := describe(t, dir, func(rel string) bool { return unguarded(rel) || rel == "" })
			box, err := sable.Open(t.Context(), native.New(), sable.Spec{Workspace: dir, Review: review, Limits: sable.Limits{Timeout: 5 * time.Minute}})
			if err != nil {
				t.Fatal(err)
			}
			defer box.Close()
			r, err := box.RunScript(t.Context(), sable.Code{Language: sable.Bash, Args: []string{twins, strconv.Itoa(seed)},
				Source: `was=$(stat -c %y .) && touch .mcp.json && rm .mcp.json && [ "$was" != "$(stat -c %y .)" ] &&
					cp -a . /tmp/plain && python3 -c "$1" /workspace /tmp/plain "$2" 250 && ! grep -r secret .`})
			if err != nil || r.Status != sable.StatusOK {
				t.Fatalf("%v\n%s%s%s", err, r.Stdout, r.Stderr, r.Hint)
			}
			if err := box.Close(); err != nil {
				t.Fatal(err)
			}
			if after := describe(t, dir, func(rel string) bool { return unguarded(rel) || rel == "" }); after != before {
				t.Errorf("the host had\n%s\nand has\n%s", before, after)
			}
			if n := strings.Count(describe(t, dir, func(rel string) bool { return filepath.Base(rel) != ".env" }), `"secret\n"`); n != 3 {
				t.Errorf("the host has %d of its 3 hidden files", n)
			}
		})
	}
}
