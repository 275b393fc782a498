package project

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// maxVersions bounds how many versions of a language one file can ask for.
const maxVersions = 8

// words returns those of a text, without its comments.
func words(text string) (all []string) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		all = append(all, strings.Fields(line)...)
	}
	return all[:min(len(all), maxVersions)]
}

func asdfName(language Language) string {
	switch language {
	case Node:
		return "nodejs"
	case golang:
		return "golang"
	}
	return string(language)
}

// toolVersions reads a .tool-versions file.
func toolVersions(text string, language Language) []string {
	for line := range strings.Lines(text) {
		if w := words(line); len(w) > 1 && (w[0] == string(language) || w[0] == asdfName(language)) {
			return w[1:]
		}
	}
	return nil
}

// miseVersions reads a plain value, or a list on one line, from the tools table of mise's config.
func miseVersions(text string, language Language) []string {
	_, tools, _ := strings.Cut("\n"+text, "\n[tools]")
	tools, _, _ = strings.Cut(tools, "\n[")
	return assigned(tools, language)
}

// assigned reads the line `language = versions`.
func assigned(text string, language Language) []string {
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, "="); ok && strings.TrimSpace(key) == string(language) && !strings.Contains(value, "{") {
			return words(strings.NewReplacer(`"`, " ", "'", " ", "[", " ", "]", " ", ",", " ").Replace(value))
		}
	}
	return nil
}

// pinned returns the versions that the project asks for, and the file that does.
func (f *finder) pinned(language Language) (versions []string, file string) {
	own := []string{"." + string(language) + "-version"}
	if language == Node {
		own = append(own, ".nvmrc")
	}
	for _, file := range own {
		if versions := words(f.read(file)); len(versions) > 0 {
			return versions, file
		}
	}
	for _, source := range []struct {
		file  string
		parse func(string, Language) []string
	}{{"mise.toml", miseVersions}, {".mise.toml", miseVersions}, {".tool-versions", toolVersions}, {".sdkmanrc", assigned}} {
		if versions := source.parse(f.read(source.file), language); len(versions) > 0 {
			return versions, source.file
		}
	}
	if language != Node {
		return nil, ""
	}
	var manifest struct{ Volta struct{ Node string } }
	_ = json.Unmarshal([]byte(f.read("package.json")), &manifest) // then it asks for none
	return words(manifest.Volta.Node), "package.json"
}

// release is the name of an installed or wanted version, taken apart.
type release struct {
	vendor  string // what comes before the numbers, unless that only names the language
	numbers []int
	rest    string
}

func parseRelease(name string) (r release) {
	start := strings.IndexAny(name, "0123456789")
	if start < 0 {
		return release{vendor: name}
	}
	if r.vendor = name[:start]; slices.Contains([]string{"v", "go", "cpython-", "cpython@"}, r.vendor) {
		r.vendor = ""
	}
	r.rest = strings.TrimLeft(name[start:], "0123456789.")
	for part := range strings.SplitSeq(name[start:len(name)-len(r.rest)], ".") {
		if n, err := strconv.Atoi(part); err == nil {
			r.numbers = append(r.numbers, n)
		}
	}
	return r
}

// newest, as a wanted version, is met by any.
const newest = "latest"

// meets reports whether an installed version will do for a wanted one, which may give only the first numbers.
func meets(language Language, installed, wanted string) bool {
	have, want := parseRelease(installed), parseRelease(wanted)
	switch {
	case installed == wanted:
		return true
	case have.vendor != "" && have.vendor != want.vendor && language != java, have.numbers == nil:
		return false
	case wanted == newest || wanted == "node" || wanted == "stable":
		return true
	}
	n := len(want.numbers)
	return n > 0 && n <= len(have.numbers) && slices.Equal(have.numbers[:n], want.numbers) &&
		(want.vendor == "" || want.vendor == have.vendor) && strings.HasPrefix(have.rest, want.rest)
}

// matching returns the installations in the stores that will do for a version, the best first.
// wanted is only compared with the names of folders, and never becomes part of a path.
func matching(stores []store, wanted string) []string {
	type found struct{ name, path string }
	var all []found
	for _, s := range stores {
		entries, _ := os.ReadDir(s.dir) // most do not exist
		for _, e := range entries {
			if meets(s.language, e.Name(), wanted) {
				all = append(all, found{e.Name(), filepath.Join(s.dir, e.Name(), s.inner)})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b found) int {
		x, y := parseRelease(a.name), parseRelease(b.name)
		return cmp.Or(slices.Compare(y.numbers, x.numbers), cmp.Compare(len(x.rest), len(y.rest)))
	})
	paths := make([]string, len(all))
	for i, each := range all {
		paths[i] = each.path
	}
	return paths
}
