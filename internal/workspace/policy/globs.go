package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// globs are a Config's, folded and ready to match.
type globs []glob

type glob struct {
	pattern string
	shows   bool
	// from holds what may come before a path in the folder, for a pattern with a slash. A pattern for names has none.
	from []string
	// needs is a text that every match contains. It spares most names the cost of matching.
	needs string
	bytes uint64 // bytesOf(needs)
}

func compile(config *Config) (all globs) {
	host, guest := Fold(slashes(string(config.Host))), Fold(string(config.Guest))
	for _, text := range config.Hide {
		pattern, shows := strings.CutPrefix(string(text), "!")
		g := glob{pattern: strings.TrimSuffix(fold(pattern), "/"), shows: shows}
		switch {
		case !strings.Contains(g.pattern, "/"):
			g.needs = literal(g.pattern)
			g.bytes = bytesOf(g.needs)
		case path.IsAbs(g.pattern) || strings.Contains(g.pattern, ":/"):
			g.from = []string{host, guest}
		default:
			g.from = []string{"."}
			if config.Cwd != "" {
				fromCwd := path.Join(globEscaper.Replace(Fold(slashes(string(config.Cwd)))), g.pattern)
				all = append(all, glob{pattern: fromCwd, shows: shows, from: []string{host}})
			}
			g.pattern = strings.TrimPrefix(g.pattern, "./")
		}
		all = append(all, g)
	}
	return all
}

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`)

// literal returns the longest run of plain characters in a pattern, or "" if it has classes, alternatives or escapes.
func literal(pattern string) (longest string) {
	if strings.ContainsAny(pattern, `[{\`) {
		return ""
	}
	for run := range strings.FieldsFuncSeq(pattern, func(r rune) bool { return r == '*' || r == '?' }) {
		if len(run) > len(longest) {
			longest = run
		}
	}
	return longest
}

// bytesOf returns a bit for each byte in a text. A name can contain a text only if it has all of its bits.
func bytesOf(text string) (bits uint64) {
	for i := range len(text) {
		bits |= 1 << (text[i] % 61)
	}
	return bits
}

// match returns whether the last glob that matches hides the entry, and whether any matches. name is folded.
func (all globs) match(rel, name string, byName bool) (hides, matched bool) {
	bytes := bytesOf(name)
	for i := len(all) - 1; i >= 0; i-- {
		g := &all[i]
		if g.from == nil {
			matched = byName && g.bytes&^bytes == 0 && strings.Contains(name, g.needs) && doublestar.MatchUnvalidated(g.pattern, name)
		}
		for _, from := range g.from {
			matched = matched || doublestar.MatchUnvalidated(g.pattern, path.Join(from, Fold(rel)))
		}
		if matched {
			return !g.shows, true
		}
	}
	return false, false
}

// reach reports whether a glob with a slash could match beneath a folder.
func (all globs) reach(rel string) bool {
	return slices.ContainsFunc(all, func(g glob) bool {
		return slices.ContainsFunc(g.from, func(from string) bool { return reaches(g.pattern, path.Join(from, Fold(rel))) })
	})
}

func reaches(pattern, dir string) bool {
	for name := range strings.SplitSeq(dir, "/") {
		first, rest, deeper := strings.Cut(pattern, "/")
		if strings.Contains(first, "**") || strings.ContainsAny(first, "{[") { // these may span folders
			return true
		}
		if !deeper || !doublestar.MatchUnvalidated(first, name) {
			return false
		}
		pattern = rest
	}
	return true
}
