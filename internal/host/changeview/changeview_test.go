package changeview

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sable/sable"
)

func many(change, pattern string, n int) (files []sable.FileChange) {
	for i := range n {
		files = append(files, sable.FileChange{Change: change, Path: strings.ReplaceAll(pattern, "#", strconv.Itoa(i))})
	}
	return files
}

func TestBulkIsFolded(t *testing.T) {
	for name, c := range map[string]struct {
		files []sable.FileChange
		want  []string
	}{
		"a venv": {
			slices.Concat(many("created", "/w/.venv/lib/p#/a.py", 1474), many("created", "/w/.venv/bin/python", 1), many("deleted", "/w/src/cli.py", 1), many("created", "/w/out.csv", 1)),
			[]string{"in all: 1 deleted, 0 modified, 1476 created", "deleted /w/src/cli.py", "created /w/out.csv", "created 1475 files in /w/.venv/"},
		},
		"deleted in bulk": {
			slices.Concat(many("deleted", "/w/app/node_modules/p#/i.js", 5000), many("deleted", "/w/app/src/z.js", 1), many("modified", "/w/z", 1), many("created", "/w/y", 1)),
			[]string{"in all: 5001 deleted, 1 modified, 1 created", "deleted /w/app/src/z.js", "deleted 5000 files in /w/app/node_modules/", "modified /w/z", "created /w/y"},
		},
		"a short list": {
			[]sable.FileChange{{Change: "created", Path: "/w/a\x1b"}, {Change: "deleted", Path: "/w/b"}, {Change: "modified", Path: "/w/c", Flag: "conflict"}},
			[]string{"modified /w/c [conflict]", "deleted /w/b", `created /w/a\x1b`},
		},
	} {
		r := &sable.Result{Files: c.files}
		Shorten(r, 1000)
		if got := Lines(r, 30); !slices.Equal(got, c.want) {
			t.Errorf("%s: got\n%s", name, strings.Join(got, "\n"))
		}
	}
}

func TestNewFilesPushOutNoDeletion(t *testing.T) {
	r := &sable.Result{Files: slices.Concat(many("created", "/w/a/#", 3000), many("deleted", "/w/z/#", 1000))}
	Shorten(r, 1000)
	if slices.ContainsFunc(r.Files, func(f sable.FileChange) bool { return f.Change != "deleted" }) || len(r.Files) != 1000 {
		t.Errorf("%d files, and these are not listed: %+v", len(r.Files), r.FileSummary.Unlisted)
	}
}

// Whatever the tree, the lines stay few, their counts add up, and a folder's count is never more than it had.
func TestCountsAreTrue(t *testing.T) {
	fold := regexp.MustCompile(`^(\w+) (\d+) (more )?files? in (.*)$`)
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		var all []sable.FileChange
		for group := range 1 + random.IntN(6) {
			folder := []string{"/w", "/data"}[random.IntN(2)]
			for range random.IntN(4) {
				folder += []string{"/a", "/a.b", "/b", "/.venv", "/d#"}[random.IntN(5)]
			}
			change := []string{"created", "modified", "deleted"}[random.IntN(3)]
			all = append(all, many(change, fmt.Sprintf("%s/f%d-#", folder, group), 1<<random.IntN(12))...)
		}
		r := &sable.Result{Files: all}
		Shorten(r, 1000)
		Shorten(r, []int{50, 1000}[seed%2])
		lines, told := Lines(r, 30), 0
		for _, line := range lines {
			m := fold.FindStringSubmatch(line)
			if m == nil {
				told += strings.Count(line, " /")
				continue
			}
			count, _ := strconv.Atoi(m[2])
			had := 0
			for _, f := range all {
				if f.Change == m[1] && strings.HasPrefix(f.Path, m[4]) {
					had++
				}
			}
			told += count
			if count > had || m[3] == "" && count != had {
				t.Errorf("seed %d: %q, but it had %d", seed, line, had)
			}
		}
		if told != len(all) || len(lines) > 34 {
			t.Errorf("seed %d: %d lines tell of %d changes of %d", seed, len(lines), told, len(all))
		}
	}
}
