//go:build linux

package docker

import (
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/image/imagetest"
)

func TestWhatAnImageHasInScratchFoldersIsThere(t *testing.T) {
	testImage(t) // for the daemon
	t.Parallel()
	const name = "localhost/sable-test-furnished:1"
	archive := filepath.Join(t.TempDir(), "image.tar")
	must(t, os.WriteFile(archive, imagetest.Save(map[string]v1.Image{name: imagetest.Furnished()}), 0o600))
	cli(t, "load", "--input", archive)
	t.Cleanup(func() { cli(t, "rmi", name) })
	for _, disk := range []int64{0, 1 << 30} { // in memory, and in volumes
		sandbox := open(t, Options{}, sable.Spec{Image: name, Limits: sable.Limits{Disk: disk}})
		r, err := sandbox.Exec(t.Context(), sable.Command{Argv: []string{"/bin/sh", "-c", imagetest.FurnishedProbe}})
		must(t, err)
		if r.Stdout != imagetest.FurnishedAnswer || len(r.Files) != 3 { // own has two names
			t.Errorf("with a disk of %d: got %+v", disk, r)
		}
	}
}
