package sable

import (
	"cmp"
	"slices"

	"github.com/sable/sable/internal/host/filelist"
)

const (
	maxFiles = 1000    // changes in one result
	maxPath  = 8 << 10 // bytes of a path or a link's target in one
)

// FileSummary counts all of a call's changes to files, whether its result lists them or not.
type FileSummary struct {
	FileCounts
	// Unlisted counts, by folder, the changes that the result has no room for.
	Unlisted []FolderCounts `json:"unlisted,omitempty"`
	// Incomplete says that some folders were too deep, too full or unreadable,
	// so there may be changes that are neither listed nor counted.
	Incomplete bool `json:"incomplete,omitempty"`
}

// FileCounts are numbers of changed files.
type FileCounts struct {
	Created  int `json:"created"`
	Modified int `json:"modified"`
	Deleted  int `json:"deleted"`
}

// FolderCounts are numbers of changed files at any depth beneath a folder.
type FolderCounts struct {
	Folder string `json:"folder"`
	FileCounts
}

// fileList keeps the changes for a result in bounded memory, and counts those
// that it has no room for. Package filelist chooses between them.
type fileList struct {
	listed   []rankedChange
	unlisted filelist.Tally
	cut      bool // the guest could not compare every folder

	unread      bool // a hash or some wanted content is missing
	uncollected bool // some content is missing because it was too large
}

type rankedChange struct {
	FileChange
	rank filelist.Rank
}

func (l *fileList) add(changes []FileChange, wanted func(*FileChange) bool) {
	for _, change := range changes {
		rank := filelist.RankOf(change.Change)
		if wanted(&change) && change.Flag != "git" {
			rank = filelist.Collected
		} else if change.Flag != "" {
			rank = filelist.Flagged
		}
		if len(change.Path) > maxPath || len(change.Link) > maxPath {
			l.unlisted.Add(change.Path, filelist.One(change.Change))
			continue
		}
		if change.Size > 0 && change.SHA256 == "" && change.Link == "" && change.Flag == "" {
			l.unread = true
		}
		l.listed = append(l.listed, rankedChange{change, rank})
		if len(l.listed) >= 3*maxFiles {
			l.trim()
		}
	}
}

// trim leaves as many changes as a result may list.
func (l *fileList) trim() {
	if len(l.listed) <= maxFiles {
		return
	}
	var rest []rankedChange
	l.listed, rest = filelist.Keep(l.listed, maxFiles, func(c rankedChange) filelist.Rank { return c.rank }, func(c rankedChange) string { return c.Path })
	for _, c := range rest {
		l.unlisted.Add(c.Path, filelist.One(c.Change))
	}
}

// report returns the changes in the order of their paths, their summary if there
// is anything to say, and whether a change, a hash or a wanted content is missing.
func (l *fileList) report() (files []FileChange, summary *FileSummary, cut bool) {
	l.trim()
	files, summary = []FileChange{}, &FileSummary{Incomplete: l.cut}
	var total filelist.Counts
	for _, c := range l.listed {
		files, total = append(files, c.FileChange), total.Plus(filelist.One(c.Change))
	}
	slices.SortFunc(files, func(a, b FileChange) int { return cmp.Compare(a.Path, b.Path) })
	l.unlisted.Each(func(folder string, counts filelist.Counts) {
		total = total.Plus(counts)
		summary.Unlisted = append(summary.Unlisted, FolderCounts{folder, FileCounts(counts)})
	})
	summary.FileCounts = FileCounts(total)
	cut = l.cut || len(summary.Unlisted) > 0 || l.unread
	if len(files) == 0 && !cut {
		summary = nil
	}
	return files, summary, cut
}
