package gitrepo

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/gittest"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestIndexFindsWhatGitLists(t *testing.T) {
	testenv.Slow(t)
	for _, format := range []string{"sha1", "sha256"} {
		dir := gittest.Folder(t, "git init -q --object-format="+format+`; mkdir -p a a-b/c z
			for i in $(seq 150); do for d in a a-b/c z; do { seq 99; echo $i; } > $d/f$i; done; done; git add .; git commit -qm all`)
		root, _ := gittest.Open(t, dir)
		index := Open(root, ".git").Index()
		for _, script := range []string{
			"true", "git gc -q", "git update-index --index-version 4", "git update-index --split-index",
			"echo new | tee a/f70 z/f3 a/new; git rm -q a/f71 z/f99; git add .",
			"git commit -qm more; git update-index --no-split-index; git sparse-checkout set --cone --sparse-index z",
		} {
			gittest.Run(t, dir, script)
			for line := range strings.Lines(gittest.Run(t, dir, "git ls-files --stage 2>/dev/null")) {
				fields := strings.Fields(line)
				found, ok := index.Find(fields[3])
				if _, err := index.Blob(found.ID, 1<<10); !ok || found.ID.String() != fields[1] || err != nil {
					t.Fatalf("after %s, %s is %v: %v", script, fields[3], found, err)
				}
			}
			for rel, want := range map[string]bool{"a": true, "a-b": true, "a-b/c": true, "a-": false, "a/f": false, "a/f1/x": false, "zz": false} {
				if found, ok := index.Find(rel); ok != want || ok && !found.Mode().IsDir() {
					t.Errorf("after %s, %s is %v, %v", script, rel, found, ok)
				}
			}
			_, onDisk := root.Lstat("z/f99")
			if _, ok := index.Find("z/f99"); ok != (onDisk == nil) {
				t.Errorf("after %s, z/f99 is tracked: %v", script, ok)
			}
		}
	}
}

func TestConfigIsReadAsGitDoes(t *testing.T) {
	const text = "\xef\xbb\xbf# note\r\n[Core] Bare\r\n\tx = a b  ; note\n y=\" a#\\\"\\\\\" b\\\r\n c\\n\n[url \"a\\\"B\"]z=\n[old.Style]\nk = \"\"v\\\n"
	dir := gittest.Folder(t, "true")
	if err := os.WriteFile(dir+"/config", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	for item := range ParseConfig([]byte(text)) {
		if item.Kind == Variable {
			fmt.Fprintf(&got, "%s\n%s\x00", strings.Replace(item.Section+"."+item.Subsection+"."+item.Key, "..", ".", 1), item.Value)
		}
	}
	if want := strings.Replace(gittest.Run(t, dir, "git config -f config -lz"), "bare", "bare\ntrue", 1); got.String() != want {
		t.Errorf("got %q, want %q", got.String(), want)
	}
}

// Damage may be noticed or not, but no reader may panic or hang.
func TestDamagedFiles(t *testing.T) {
	dir := gittest.Folder(t, `git init -q; seq 999 > f; git add f; commit a; seq 998 > f; git commit -qam f; git -c repack.useDeltaBaseOffset=false repack -qad
		git update-index --index-version 4 --split-index; echo x > f; git -c splitIndex.maxPercentChange=100 add f`)
	root, _ := gittest.Open(t, dir)
	ids := strings.Fields(gittest.Run(t, dir, "git cat-file --batch-all-objects --batch-check='%(objectname)'"))
	random, failures := rand.New(rand.NewPCG(1, 2)), 0
	for _, rel := range strings.Fields(gittest.Run(t, dir, "chmod -R u+w .git; ls .git/*index* .git/config .git/objects/pack/*.idx .git/objects/pack/*.pack")) {
		whole, _ := root.ReadFile(rel)
		for range 100 {
			damaged := slices.Clone(whole)
			damaged[len(whole)-1-random.IntN(min(len(whole), 600))] = byte(random.Uint32())
			if err := root.WriteFile(rel, damaged, 0o600); err != nil {
				t.Fatal(err)
			}
			repo := Open(root, ".git")
			repo.Index().Find("f")
			_ = repo.format.verifyIndex(section(damaged))
			s := repo.store()
			for _, text := range ids {
				id, _ := repo.format.parse(text)
				if _, _, err := s.read(id, 1<<20); err != nil {
					failures++
				}
			}
			s.close()
		}
		_ = root.WriteFile(rel, whole, 0o600)
	}
	if failures == 0 {
		t.Error("no damage reached a reader")
	}
}
