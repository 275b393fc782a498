package tools

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/termsafe"
)

const (
	maxListed      = 200 // entries of a folder
	maxKindsNamed  = 10  // of those that are left out
	maxListedBytes = 20 << 10
)

// listing gives a folder's entries a line each. If there are too many, each kind
// gets an equal share, so that a thousand pictures do not hide a subfolder or a README.
func listing(entries []sable.DirEntry) string {
	byKind := map[string][]sable.DirEntry{}
	for _, e := range entries {
		byKind[kindOf(e)] = append(byKind[kindOf(e)], e)
	}
	kinds := slices.Sorted(maps.Keys(byKind))
	slices.SortStableFunc(kinds, func(a, b string) int { return cmp.Compare(len(byKind[a]), len(byKind[b])) })

	// The kinds take turns, the rarest first.
	var shown []sable.DirEntry
	room := maxListedBytes
	for waiting := slices.Clone(kinds); len(waiting) > 0 && len(shown) < maxListed; {
		kind := waiting[0]
		next := byKind[kind][0]
		room -= len(entryLine(next)) + 1
		if room < 0 {
			break
		}
		shown, byKind[kind], waiting = append(shown, next), byKind[kind][1:], waiting[1:]
		if len(byKind[kind]) > 0 {
			waiting = append(waiting, kind)
		}
	}
	slices.SortFunc(shown, func(a, b sable.DirEntry) int { return cmp.Compare(a.Name, b.Name) })
	var lines, rest []string
	for _, e := range shown {
		lines = append(lines, entryLine(e))
	}
	for _, kind := range slices.Backward(kinds) {
		if n := len(byKind[kind]); n > 0 && len(rest) < maxKindsNamed {
			rest = append(rest, fmt.Sprintf("%d %s", n, termsafe.Line(kind, 20)))
		}
	}
	if cut := len(entries) - len(shown); cut > 0 {
		lines = append(lines, fmt.Sprintf("[... %d more entries are cut, among them %s; search them with find in run_command ...]", cut, strings.Join(rest, ", ")))
	}
	return strings.Join(lines, "\n")
}

func kindOf(e sable.DirEntry) string {
	switch extension := path.Ext(e.Name); {
	case e.Mode.IsDir():
		return "folders"
	case extension == "" || strings.Trim(extension, ".0123456789") == "":
		return "other files"
	default:
		return "*" + extension
	}
}

func entryLine(e sable.DirEntry) string {
	name := termsafe.Line(e.Name, 255)
	switch {
	case e.Mode.IsDir():
		return name + "/"
	case e.Mode&fs.ModeSymlink != 0:
		return name + " -> " + termsafe.Line(e.Link, 255)
	case e.Mode.IsRegular():
		return fmt.Sprintf("%s (%d bytes)", name, e.Size)
	}
	return name + " (not a regular file)"
}
