// Package changeview shortens the changed files of a result for a reader, who
// may be a model or a person. The counts that it gives are true.
package changeview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/filelist"
)

const (
	maxPath = 200 // characters of a path that are shown
	// bulk is how many changes a folder that a tool generated may have before it is shown as one line.
	bulk = 5
)

// Shorten leaves r at most limit files, and counts the others in its summary. It
// reports whether it left any out, and changes nothing that r shares with a copy.
func Shorten(r *sable.Result, limit int) bool {
	if len(r.Files) <= limit {
		return false
	}
	summary := summaryOf(r)
	var tally filelist.Tally
	for _, folder := range summary.Unlisted {
		tally.Add(folder.Folder+"/", filelist.Counts(folder.FileCounts))
	}
	var rest []sable.FileChange
	r.Files, rest = filelist.Keep(r.Files, limit, rank, func(f sable.FileChange) string { return f.Path })
	for _, f := range rest {
		tally.Add(f.Path, filelist.One(f.Change))
	}
	summary.Unlisted = nil
	tally.Each(func(folder string, counts filelist.Counts) {
		summary.Unlisted = append(summary.Unlisted, sable.FolderCounts{Folder: folder, FileCounts: sable.FileCounts(counts)})
	})
	r.FileSummary = &summary
	return true
}

// summaryOf also serves for a result that was stored before there were summaries.
func summaryOf(r *sable.Result) sable.FileSummary {
	if r.FileSummary != nil {
		return *r.FileSummary
	}
	var counts filelist.Counts
	for _, f := range r.Files {
		counts = counts.Plus(filelist.One(f.Change))
	}
	return sable.FileSummary{FileCounts: sable.FileCounts(counts), Incomplete: slices.Contains(r.Truncated, "files")}
}

// rank passes over the flag of an outward link, since every venv has some.
func rank(f sable.FileChange) filelist.Rank {
	if f.Flag != "" && f.Flag != "outward_link" {
		return filelist.Flagged
	}
	return filelist.RankOf(f.Change)
}

// entry is one listed file, or the changes beneath a folder that are only counted.
type entry struct {
	path  string // a folder's ends with a slash
	count int
	file  *sable.FileChange // nil for a folder
}

func pathOf(e entry) string { return e.path }

func total(entries []entry) (n int) {
	for _, e := range entries {
		n += e.count
	}
	return n
}

// Lines describes r's changes as escaped text, in about limit lines: flagged files,
// deletions, edits and then new files. If any are folded, the totals come first.
func Lines(r *sable.Result, limit int) []string {
	summary := summaryOf(r)
	groups := map[filelist.Rank][]entry{}
	for i, f := range r.Files {
		groups[rank(f)] = append(groups[rank(f)], entry{f.Path, 1, &r.Files[i]})
	}
	for _, folder := range summary.Unlisted {
		for kind, count := range map[filelist.Rank]int{filelist.Deleted: folder.Deleted, filelist.Modified: folder.Modified, filelist.Created: folder.Created} {
			if count > 0 {
				groups[kind] = append(groups[kind], entry{path: strings.TrimSuffix(folder.Folder, "/") + "/", count: count})
			}
		}
	}
	kinds := []filelist.Rank{filelist.Flagged, filelist.Deleted, filelist.Modified, filelist.Created}
	verbs := []string{"flagged", "deleted", "modified", "created"}
	sizes := make([]int, len(kinds))
	for i, kind := range kinds {
		sizes[i] = total(groups[kind])
	}
	var lines []string
	folded, room := false, limit
	for i, kind := range kinds {
		if sizes[i] == 0 {
			continue
		}
		entries := groups[kind]
		slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.path, b.path) })
		w := writer{verb: verbs[i]}
		w.folder("", entries, max(filelist.Shares(sizes[i:], max(room, 0))[0], 1))
		lines, folded, room = append(lines, w.lines...), folded || w.folded, room-len(w.lines)
	}
	if folded {
		lines = slices.Insert(lines, 0, fmt.Sprintf("in all: %d deleted, %d modified, %d created", summary.Deleted, summary.Modified, summary.Created))
	}
	if summary.Incomplete {
		lines = append(lines, "(there may be more: some folders were too deep, too full or unreadable, or the list was cut)")
	}
	return lines
}

// writer makes the lines for one kind of change.
type writer struct {
	verb   string
	lines  []string
	folded bool
}

// folder writes at most room lines, and at least one, for the sorted entries beneath path.
func (w *writer) folder(path string, entries []entry, room int) {
	count := total(entries)
	if count <= room && !slices.ContainsFunc(entries, func(e entry) bool { return e.file == nil }) {
		for _, e := range entries {
			w.file(e.file)
		}
		return
	}
	direct, subfolders := filelist.Split(entries, len(path), pathOf)
	if len(direct) == 0 && len(subfolders) == 1 {
		w.subfolder(subfolders[0], room)
		return
	}
	// What is only counted here may belong to any subfolder, whose own count would then be too low.
	files := slices.DeleteFunc(slices.Clone(direct), func(e entry) bool { return e.file == nil })
	unplaced := len(files) < len(direct)
	slices.SortStableFunc(subfolders, func(a, b filelist.Folder[entry]) int { return cmp.Compare(total(a.Items), total(b.Items)) })

	if !unplaced && len(files)+len(subfolders) <= room {
		end := len(w.lines) + room
		for _, e := range files {
			w.file(e.file)
		}
		for i, subfolder := range subfolders {
			w.subfolder(subfolder, (end-len(w.lines))/(len(subfolders)-i))
		}
		return
	}

	// Not all get a line. Files and subfolders take turns, and the last line counts the rest.
	if unplaced {
		subfolders = slices.DeleteFunc(subfolders, func(f filelist.Folder[entry]) bool { return len(f.Items) > 1 || f.Items[0].file == nil })
	}
	subfolders = subfolders[:min(len(subfolders), max((room-1)/2, room-1-len(files)))]
	files = files[:min(len(files), room-1-len(subfolders))]
	rest := count - len(files)
	for _, e := range files {
		w.file(e.file)
	}
	for _, subfolder := range subfolders {
		w.subfolder(subfolder, 1)
		rest -= total(subfolder.Items)
	}
	w.fold(path, rest, rest < count)
}

func (w *writer) subfolder(f filelist.Folder[entry], room int) {
	count := total(f.Items)
	if filelist.Generated(f.Path) != "" && count > bulk {
		w.fold(f.Path, count, false)
	} else {
		w.folder(f.Path, f.Items, room)
	}
}

func (w *writer) fold(path string, count int, more bool) {
	files := "files"
	if count == 1 {
		files = "file"
	}
	if more {
		files = "more " + files
	}
	w.lines, w.folded = append(w.lines, fmt.Sprintf("%s %d %s in %s", w.verb, count, files, shortPath(cmp.Or(path, "./")))), true
}

func (w *writer) file(f *sable.FileChange) {
	line := termsafe.Line(f.Change, 20) + " " + shortPath(f.Path)
	if f.SHA256 != "" {
		line += fmt.Sprintf(" (%d bytes)", f.Size)
	}
	if f.Flag != "" {
		line += " [" + termsafe.Line(f.Flag, 40) + "]"
	}
	w.lines = append(w.lines, line)
}

// shortPath keeps both ends of a long path, since its end has the file's name.
func shortPath(path string) string {
	shown := []rune(termsafe.Line(path, 8*len(path)))
	if len(shown) > maxPath {
		return string(shown[:maxPath/2]) + "…" + string(shown[len(shown)-maxPath/2:])
	}
	return string(shown)
}
