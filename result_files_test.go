package sable

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestFileListIsBoundedAndCountsAll(t *testing.T) {
	var list fileList
	add := func(change, path string) {
		list.add([]FileChange{{Change: change, Path: path}}, func(*FileChange) bool { return false })
	}
	add("created", "/workspace/a/report.md")
	for i := range 20_000 {
		add("created", fmt.Sprintf("/workspace/data/%d/x", i))
		if len(list.listed) > 3*maxFiles {
			t.Fatalf("it holds %d changes", len(list.listed))
		}
	}
	add("deleted", "/workspace/z")
	add("modified", "/workspace/data/"+strings.Repeat("long/", maxPath))
	files, summary, cut := list.report()
	kept := []string{files[0].Path, files[len(files)-1].Path}
	if !cut || len(files) != maxFiles || !slices.Equal(kept, []string{"/workspace/a/report.md", "/workspace/z"}) {
		t.Errorf("cut %v, %d files, from %q", cut, len(files), kept)
	}
	unlisted := []FolderCounts{{"/workspace/data", FileCounts{Created: 19_002, Modified: 1}}}
	if summary.FileCounts != (FileCounts{20_001, 1, 1}) || !slices.Equal(summary.Unlisted, unlisted) {
		t.Errorf("%+v", summary)
	}
}
