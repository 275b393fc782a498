package image

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image/imagetest"
)

func export(t *testing.T, s *Store, ref string) []byte {
	t.Helper()
	var archive bytes.Buffer
	ok(t, s.Export(t.Context(), ref, &archive))
	return archive.Bytes()
}

// shell runs a line in dir, and returns its output.
func shell(t *testing.T, dir string, input []byte, line string) []byte {
	t.Helper()
	cmd := exec.Command("sh", "-ec", line)
	cmd.Dir, cmd.Stdin, cmd.Stderr = dir, bytes.NewReader(input), os.Stderr
	out, err := cmd.Output()
	ok(t, err)
	return out
}

// readBothWays reads an archive as docker save's, and as an OCI layout.
func readBothWays(t *testing.T, archive []byte, tag string) []v1.Image {
	t.Helper()
	asSaved, err := tarball.Image(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }, new(must(name.NewTag(tag))))
	ok(t, err)
	dir := t.TempDir()
	shell(t, dir, archive, "tar -x")
	index := must(ocilayout.ImageIndexFromPath(dir))
	return []v1.Image{asSaved, must(index.Image(must(index.IndexManifest()).Manifests[0].Digest))}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestExportGivesWhatWentIn(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, nil, "echo start >holes; truncate -s 1M holes; echo end >>holes; echo after >"+strings.Repeat("n", 150))
	plain := tarOf("0600 7:8 secret=1", "4755 0:0 big="+strings.Repeat("x", 300_000), "0700 0:0 closed/", "closed/a=1", "empty", "l -> big", "h => secret", "\xff=1", "tmp/kept=1")
	layers := [][]byte{
		plain, tarOf(".wh.big", "closed/.wh..wh..opq"), plain, tarOf(),
		withHeaders(t, tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": "c"}},
			tar.Header{Name: "null", Typeflag: tar.TypeChar, Devmajor: 1, Uname: "someone", PAXRecords: map[string]string{"SCHILY.xattr.user.a": "b"}}),
		shell(t, dir, nil, "tar -c --sparse --format=gnu holes n*"), shell(t, dir, nil, "tar -c --sparse --format=pax holes n*"),
		tarOf("no-trailer=1")[:1024],
	}
	in := must(mutate.Config(imagetest.Image(layers...), v1.Config{User: "7", WorkingDir: "/w", Entrypoint: []string{"e"}, Labels: map[string]string{"a": "b"}}))
	s := newStore(t)
	mustImport(t, s, "app:1", imagetest.Save(map[string]v1.Image{"in": in}))
	archive := export(t, s, "app:1")
	for _, out := range readBothWays(t, archive, "app:1") {
		if got, want := must(out.RawConfigFile()), must(in.RawConfigFile()); !bytes.Equal(got, want) {
			t.Errorf("got the configuration %s, want %s", got, want)
		}
		got := must(out.Layers())
		for i, want := range layers {
			if !bytes.Equal(must(ReadMetadata(got[i].Uncompressed())), want) {
				t.Errorf("layer %d has changed", i)
			}
		}
	}
	other := newStore(t)
	mustImport(t, other, "app:1", archive)
	if !bytes.Equal(export(t, other, "app:1"), archive) {
		t.Error("the archive changed on its way through another store")
	}
}

func TestARootTarballIsExportedAsAnImage(t *testing.T) {
	s, root := newStore(t), tarOf("0640 1:2 usr/a=1")
	mustImport(t, s, "x", root)
	for _, out := range readBothWays(t, export(t, s, "x"), "x") {
		if config := must(out.ConfigFile()); config.Platform().String() != hostPlatform || config.RootFS.DiffIDs[0].Hex != hashOf(string(root)) {
			t.Errorf("got %+v", config)
		}
	}
}

func TestADamagedImageIsNotExported(t *testing.T) {
	root := tarOf("usr/a=1")
	layer := "layers/" + layerFolder(hashOf(string(root)))
	for _, part := range []string{layer + "/0", layer + "/frame", layer + "/index", layer + "/length", "configs/" + hashOf(string(rootConfig(hashOf(string(root)))))} {
		s := newStore(t)
		mustImport(t, s, "x", root)
		ok(t, os.WriteFile(filepath.Join(s.dir, part), []byte("2"), 0o600))
		var archive bytes.Buffer
		wantError(t, s.Export(t.Context(), "x", &archive), errdefs.ErrUnavailable, "damaged")
		if bytes.Contains(archive.Bytes(), []byte(".json")) {
			t.Errorf("with a damaged %s, the archive still names an image", part)
		}
	}
}

func TestAnExportOutlivesItsName(t *testing.T) {
	s, root := newStore(t), tarOf("usr/a=1")
	mustImport(t, s, "x", root)
	var got bytes.Buffer
	ok(t, s.Read(t.Context(), must(ParseName("x")), func(p Parts) error {
		ok(t, s.Remove(t.Context(), "x"))
		return p.Layers[0].WriteTar(t.Context(), &got)
	}))
	if !bytes.Equal(got.Bytes(), root) {
		t.Error("the layer has changed")
	}
	wantStored(t, s, 0, 0, 0)
}
