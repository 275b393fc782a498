// Package doctest_test runs the examples of the README and the manual, and follows their links.
package doctest_test

import (
	"os"
	"path/filepath"
	"regexp"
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
	for _, pattern := range []string{"*.md", "docs/*/*.md", "rigs/*.md", "sdk/python/*.md"} {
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

func TestLinks(t *testing.T) {
	link, heading, dropped := regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)
	all := pages()
	for name, page := range all {
		for _, match := range link.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
			target := name
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(name), match[1])
			}
			_, err := os.Stat(filepath.Join(root, target))
			found := match[2] == ""
			for _, title := range heading.FindAllStringSubmatch(all[target], -1) {
				found = found || match[2] == strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")
			}
			if err != nil || !found {
				t.Errorf("%s: the link %s leads nowhere", name, match[0])
			}
		}
		if strings.HasPrefix(name, "docs/") && !strings.Contains(all["README.md"], "("+name) {
			t.Errorf("the README does not lead to %s", name)
		}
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
