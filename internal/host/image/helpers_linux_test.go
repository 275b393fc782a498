package image

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable/internal/host/image/imagetest"
)

var tarOf = imagetest.Tar

func newStore(t *testing.T) *Store {
	s := New(filepath.Join(t.TempDir(), "images"))
	s.flush = func(string) error { return nil }
	t.Cleanup(func() { ok(t, removeAll(s.dir)) })
	return s
}

func saved(layers ...[]byte) []byte {
	return imagetest.Save(map[string]v1.Image{"saved": imagetest.Image(layers...)})
}

func tryImport(t *testing.T, s *Store, name string, archive []byte) error {
	_, err := s.Import(t.Context(), bytes.NewReader(archive), name)
	return err
}

func mustImport(t *testing.T, s *Store, name string, archive []byte) {
	t.Helper()
	ok(t, tryImport(t, s, name, archive))
}

func acquire(t *testing.T, s *Store, name string) *Ref {
	t.Helper()
	held, err := s.Acquire(name)
	ok(t, err)
	t.Cleanup(held.Release)
	return held
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, class error, text string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want %q of class %q", err, text, class)
	}
}

func wantFiles(t *testing.T, root string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, imagetest.Files(root)); diff != "" {
		t.Errorf("files (-want +got):\n%s", diff)
	}
}

// wantStored checks how much the store holds, and that no work is left over.
func wantStored(t *testing.T, s *Store, names, roots, layers int) {
	t.Helper()
	for dir, want := range map[string]int{"names": names, "roots": roots, "layers": layers, "tmp": 0} {
		if entries, _ := os.ReadDir(s.path(dir)); len(entries) != want {
			t.Errorf("%s holds %v, want %d entries", dir, entries, want)
		}
	}
	if configs, _ := os.ReadDir(s.path("configs")); len(configs) > names {
		t.Errorf("%d names have the configurations %v", names, configs)
	}
}
