package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// GeneratedMark starts each page of the manual that is made from the code.
const GeneratedMark = "<!-- Generated from the code by `make docs`. Do not edit. -->\n"

// Generated fails the test unless the page at that path has this text. Under `make docs` it writes the page instead.
func Generated(t *testing.T, path, text string) {
	t.Helper()
	text = GeneratedMark + "\n" + strings.TrimSpace(text) + "\n"
	if os.Getenv("SABLE_TEST_WRITE_DOCS") != "" {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	if page, err := os.ReadFile(path); err != nil || string(page) != text {
		t.Errorf("docs/reference/%s does not match the code; run `make docs`", filepath.Base(path))
	}
}

// Row is a row of a table in Markdown.
func Row(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.NewReplacer("|", `\|`, "*", `\*`).Replace(cell)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

// Head starts a table in Markdown.
func Head(titles ...string) string {
	return "\n" + Row(titles...) + strings.Repeat("|---", len(titles)) + "|\n"
}
