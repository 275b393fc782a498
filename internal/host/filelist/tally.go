package filelist

import (
	"maps"
	"slices"
	"strings"
)

const (
	maxFolders    = 50
	maxFolderPath = 512
)

// Counts are numbers of changes.
type Counts struct{ Created, Modified, Deleted int }

// One returns the counts of a single change.
func One(change string) Counts {
	switch RankOf(change) {
	case Deleted:
		return Counts{Deleted: 1}
	case Created:
		return Counts{Created: 1}
	default:
		return Counts{Modified: 1}
	}
}

// Plus returns the sum.
func (c Counts) Plus(d Counts) Counts {
	return Counts{c.Created + d.Created, c.Modified + d.Modified, c.Deleted + d.Deleted}
}

// Tally counts changes by folder in bounded memory. When there are too many
// folders, the deepest count toward their parents. The zero value is empty.
type Tally struct {
	folders map[string]Counts // each key ends with a slash
}

// Add counts changes at a path: a file's, or a folder's with a slash at its end.
func (t *Tally) Add(path string, counts Counts) {
	if t.folders == nil {
		t.folders = map[string]Counts{}
	}
	folder := "/" + strings.TrimPrefix(path[:min(len(path), maxFolderPath)], "/")
	folder = folder[:strings.LastIndexByte(folder, '/')+1]
	if generated := Generated(folder); generated != "" {
		folder = generated
	}
	t.folders[strings.Clone(folder)] = t.folders[folder].Plus(counts)
	if len(t.folders) > 40*maxFolders {
		t.shrink(20 * maxFolders)
	}
}

// shrink merges the deepest folders into their parents until at most limit remain.
func (t *Tally) shrink(limit int) {
	byDepth, deepest := map[int][]string{}, 0
	for folder := range t.folders {
		depth := strings.Count(folder, "/")
		byDepth[depth], deepest = append(byDepth[depth], folder), max(deepest, depth)
	}
	for depth := deepest; len(t.folders) > limit; depth-- {
		for _, folder := range byDepth[depth] {
			parent := folder[:strings.LastIndexByte(folder[:len(folder)-1], '/')+1]
			if _, known := t.folders[parent]; !known {
				byDepth[depth-1] = append(byDepth[depth-1], parent)
			}
			t.folders[parent] = t.folders[parent].Plus(t.folders[folder])
			delete(t.folders, folder)
		}
	}
}

// Each calls fn for each of at most 50 folders, in order. A folder has no slash at its end, unless it is the root.
func (t *Tally) Each(fn func(folder string, counts Counts)) {
	t.shrink(maxFolders)
	for _, folder := range slices.Sorted(maps.Keys(t.folders)) {
		fn("/"+strings.Trim(folder, "/"), t.folders[folder])
	}
}

// generatedNames are the folders that tools fill, and whose files nobody reads one by one.
var generatedNames = []string{
	".venv", "venv", ".tox", ".nox", "site-packages", "node_modules", ".git", ".cache", ".local", ".npm", ".next",
	".gradle", ".m2", ".mypy_cache", ".pytest_cache", ".ruff_cache",
}

// Generated returns the outermost folder of that kind in path, with a slash at its end, or "".
func Generated(path string) string {
	end := 0
	for name := range strings.SplitAfterSeq(path, "/") {
		end += len(name)
		if name, isFolder := strings.CutSuffix(name, "/"); isFolder && slices.Contains(generatedNames, name) {
			return path[:end]
		}
	}
	return ""
}
