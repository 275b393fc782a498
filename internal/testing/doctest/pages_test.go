// Package doctest_test runs the examples of the README and the manual, and follows their links.
package doctest_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	if address := os.Getenv("SABLE_TEST_INDEX"); address != "" {
		serveIndex(address)
	}
	testenv.Main(m)
}

const root = "../../.."

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, file, text string) {
	t.Helper()
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

// pages returns the text of each page, by its path in the repository.
func pages() map[string]string {
	all := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md", "rigs/*.md", "sdk/python/*.md"} {
		for _, file := range must(filepath.Glob(filepath.Join(root, pattern))) {
			all[must(filepath.Rel(root, file))] = string(must(os.ReadFile(file)))
		}
	}
	return all
}

var fenced = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

// blocks returns the page's examples in a language.
func blocks(page, language string) (found []string) {
	for _, match := range fenced.FindAllStringSubmatch(page, -1) {
		if match[1] == language {
			found = append(found, match[2])
		}
	}
	return found
}

var heading, notInAnchor = regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)

// resolves reports whether the repository has that path, and the page there has the anchor, if there is one.
func resolves(all map[string]string, path, anchor string) bool {
	if _, err := os.Stat(filepath.Join(root, path)); err != nil || anchor == "" {
		return err == nil
	}
	return slices.ContainsFunc(heading.FindAllStringSubmatch(fenced.ReplaceAllString(all[path], ""), -1), func(title []string) bool {
		return anchor == strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")
	})
}

func TestLinks(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	all, indexed := pages(), map[string]bool{}
	for name, page := range all {
		for _, match := range link.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
			target := name
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(name), match[1])
			}
			if !resolves(all, target, match[2]) {
				t.Errorf("%s: the link %s leads nowhere", name, match[0])
			}
			indexed[target] = indexed[target] || name == "README.md" || name == "docs/README.md"
		}
	}
	for name := range all {
		if strings.HasPrefix(name, "docs/") && !indexed[name] {
			t.Errorf("neither README.md nor docs/README.md leads to %s", name)
		}
	}
}

// Messages, comments and scripts name pages too.
func TestEachPageThatTheTreeNamesExists(t *testing.T) {
	named := regexp.MustCompile(`(://\S*)?\b(docs/[\w/-]+\.(?:md|png|svg))(?:#([\w-]+))?`)
	all, count := pages(), 0
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (slices.Contains([]string{".git", ".venv", "bin", "dist", "node_modules"}, entry.Name()) || strings.Contains(entry.Name(), "_cache")):
			return fs.SkipDir
		case !entry.Type().IsRegular():
			return nil
		}
		text, err := os.ReadFile(path)
		for line := range strings.Lines(string(text)) {
			if !strings.Contains(line, "docs/") {
				continue
			}
			for _, match := range named.FindAllStringSubmatch(line, -1) {
				count++
				if match[1] == "" && !resolves(all, match[2], match[3]) {
					t.Errorf("%s names %s, which does not exist", strings.TrimPrefix(path, root+"/"), match[0])
				}
			}
		}
		return err
	})
	if err != nil || count == 0 {
		t.Errorf("found %d names of pages: %v", count, err)
	}
}

func TestTheManualStaysShort(t *testing.T) {
	const bound = 197 << 10
	size := 0
	for name, page := range pages() {
		if (name == "README.md" || strings.HasPrefix(name, "docs/")) && !strings.HasPrefix(page, testenv.GeneratedMark) {
			size += len(page)
		}
	}
	if size == 0 || size > bound {
		t.Errorf("the hand-written manual has %d bytes, and may have %d; move details into a flag's help or a comment", size, bound)
	}
}

func TestNothingIsInstalledFromAnIndexThatLacksIt(t *testing.T) {
	fromAnIndex := regexp.MustCompile(`(pipx?|npm|brew|apt|apt-get|conda) install( -\S+)* sable|uvx sable|go (install|get) github.com/\S+/sable|helm repo add`)
	for name, page := range pages() {
		if line := fromAnIndex.FindString(page); line != "" {
			t.Errorf("%s says %q", name, line)
		}
	}
}

func TestConfigExamples(t *testing.T) {
	file, count := filepath.Join(t.TempDir(), "sable.yaml"), 0
	for name, page := range pages() {
		for _, text := range blocks(page, "yaml") {
			if !regexp.MustCompile(`^(version|templates|tenants|server):`).MatchString(text) {
				continue // another program's
			}
			write(t, file, text)
			if _, err := config.Load(file); err != nil {
				t.Errorf("%s: %v", name, err)
			}
			count++
		}
	}
	if count == 0 {
		t.Error("no example was found")
	}
}
