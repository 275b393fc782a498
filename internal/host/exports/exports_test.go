package exports

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestNamesArePlain(t *testing.T) {
	for path, want := range map[string]string{
		"out/報告 1.pdf":                    "報告_1.pdf",
		"/home/user/.bashrc":              "_.bashrc",
		"a/..":                            "_",
		`..\..\x:y`:                       "_.._.._x_y",
		"-rf":                             "_-rf",
		"$(a)\n\u202efdp.exe":             "__a___fdp.exe",
		strings.Repeat("é", 200) + ".txz": strings.Repeat("é", 98) + ".txz",
	} {
		if got := Name(path); got != want {
			t.Errorf("%q: got %q, want %q", path, got, want)
		}
	}
}

func TestSavingIsBoundedAndOverwritesNothing(t *testing.T) {
	dir, used := t.TempDir(), &Used{Bytes: MaxBytes - 5, Files: MaxFiles - 2}
	for _, c := range [][3]string{
		{"a", "123", ""}, {"a", "x", "exists"}, {"b", "123", "larger than"}, {"c", "12", ""}, {"d", "", "the most"},
	} {
		err := used.Save(filepath.Join(dir, c[0]), func(w io.Writer) error {
			_, err := io.WriteString(w, c[1])
			return err
		})
		if (err == nil) != (c[2] == "") || err != nil && !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q: got %v", c, err)
		}
	}
	entries, _ := os.ReadDir(dir)
	if first, _ := os.ReadFile(filepath.Join(dir, "a")); len(entries) != 2 || string(first) != "123" {
		t.Errorf("the folder has %v, and the first file %q", entries, first)
	}
}
