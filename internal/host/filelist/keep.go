// Package filelist shortens a list of changed files without hiding what matters.
// Deletions and edits come before new files, a folder with a few changes comes
// before one with thousands, and what is left out is counted by folder.
package filelist

import (
	"cmp"
	"slices"
	"strings"
)

// Rank says how much a change matters. The lowest comes first.
type Rank int

// The ranks.
const (
	Flagged Rank = iota
	Collected
	Deleted
	Modified
	Created
	ranks
)

// RankOf returns the rank of an ordinary change: "created", "modified" or "deleted".
func RankOf(change string) Rank {
	switch change {
	case "deleted":
		return Deleted
	case "created":
		return Created
	}
	return Modified
}

// Keep chooses at most limit items, and returns them by rank and then by path, with the rest.
func Keep[T any](items []T, limit int, rank func(T) Rank, path func(T) string) (kept, rest []T) {
	var byRank [ranks][]T
	for _, item := range items {
		r := rank(item)
		byRank[r] = append(byRank[r], item)
	}
	sizes := make([]int, ranks)
	for r := range byRank {
		sizes[r] = len(byRank[r])
	}
	byPath := func(a, b T) int { return cmp.Compare(path(a), path(b)) }
	for r, share := range Shares(sizes, limit) {
		slices.SortFunc(byRank[r], byPath)
		some, others := spread(byRank[r], 0, share, path)
		slices.SortFunc(some, byPath)
		kept, rest = append(kept, some...), append(rest, others...)
	}
	return kept, rest
}

// Shares divides limit places among groups of the given sizes, the most important first. A
// group that fits is taken whole. One that does not leaves each later group a tenth of the places.
func Shares(sizes []int, limit int) []int {
	shares, room := make([]int, len(sizes)), limit
	for i, size := range sizes {
		shares[i] = size
		if size > room {
			reserved := 0
			for _, later := range sizes[i+1:] {
				reserved += min(later, limit/10)
			}
			shares[i] = max(room-reserved, min(room, limit/10))
		}
		room -= shares[i]
	}
	return shares
}

// spread chooses limit of the sorted items, whose paths agree in their first depth
// bytes. At each level the folders get equal shares, so that small ones stay whole.
func spread[T any](items []T, depth, limit int, path func(T) string) (kept, rest []T) {
	if len(items) <= limit {
		return items, nil
	}
	if limit == 0 {
		return nil, items
	}
	files, groups := Split(items, depth, path)
	if len(groups) == 0 {
		return files[:limit], files[limit:]
	}
	groups = append(groups, Folder[T]{Items: files})
	slices.SortStableFunc(groups, func(a, b Folder[T]) int { return cmp.Compare(len(a.Items), len(b.Items)) })
	for i, group := range groups {
		left := len(groups) - i
		share := (limit - len(kept) + left - 1) / left
		some, others := spread(group.Items, max(len(group.Path), depth), share, path)
		kept, rest = append(kept, some...), append(rest, others...)
	}
	return kept, rest
}

// Folder is the items beneath one folder.
type Folder[T any] struct {
	Path  string // ends with a slash; the deepest folder that holds all of the items
	Items []T
}

// Split takes items that are sorted by path and lie beneath the folder that their
// first depth bytes name. It returns those directly in it, and the others by subfolder.
func Split[T any](items []T, depth int, path func(T) string) (files []T, folders []Folder[T]) {
	for len(items) > 0 {
		first := path(items[0])
		slash := strings.IndexByte(first[depth:], '/')
		if slash < 0 {
			files, items = append(files, items[0]), items[1:]
			continue
		}
		subfolder := first[depth : depth+slash+1]
		n := 1
		for n < len(items) && strings.HasPrefix(path(items[n])[depth:], subfolder) {
			n++
		}
		folders = append(folders, Folder[T]{commonFolder(first, path(items[n-1])), items[:n]})
		items = items[n:]
	}
	return files, folders
}

func commonFolder(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:strings.LastIndexByte(a[:n], '/')+1]
}
