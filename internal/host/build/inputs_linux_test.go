package build

import (
	"os"
	"testing"
)

func TestInputsHoldUntilAFileThatWasLookedAtChanges(t *testing.T) {
	for name, change := range map[string]func(dir string) error{
		"a file":         func(dir string) error { return os.WriteFile(dir+"/read", []byte("longer"), 0o644) },
		"a mode":         func(dir string) error { return os.Chmod(dir+"/read", 0o700) },
		"a missing file": func(dir string) error { return os.WriteFile(dir+"/missing", nil, 0o644) },
	} {
		dir, b := t.TempDir(), &Builder{}
		if err := os.WriteFile(dir+"/read", nil, 0o644); err != nil {
			t.Fatal(err)
		}
		inputs, files := b.Watch(), b.Folder(dir)
		if !Has(files, "/read") || Has(files, "/missing") {
			t.Fatal("the folder has other files")
		}
		inputs.Unsettled = false // as if they had been written long ago
		before := inputs.Hold(t.Context(), nil)
		if err := change(dir); err != nil || !before || inputs.Hold(t.Context(), nil) {
			t.Errorf("%s: they held before: %t, and must not now; %v", name, before, err)
		}
		for _, cleanUp := range b.cleanUps {
			cleanUp()
		}
	}
}
