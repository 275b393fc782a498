package image

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image/imagetest"
)

type items = []mutate.IndexAddendum

func layoutOf(t *testing.T, all items) string {
	return string(must(ocilayout.Write(t.TempDir(), mutate.AppendManifests(empty.Index, all...))))
}

func TestImportChoosesInALayout(t *testing.T) {
	with := func(file string) v1.Image { return imagetest.Image(tarOf(file)) }
	called := func(key, name string, img mutate.Appendable) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Annotations: map[string]string{key: name}}}
	}
	built := func(arch, file string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: imagetest.ImageFor(arch, tarOf(file)), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}}
	}
	attestation := mutate.IndexAddendum{Add: with("proof"), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "unknown", Architecture: "unknown"}}}
	platforms := items{attestation, built("mips", "other"), built(runtime.GOARCH, "right")}
	zstd := must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(tarOf("right"))), nil },
		tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd)))

	for name, c := range map[string]struct {
		all     items
		problem string
	}{
		"one image, of any name": {all: items{called(refNameKey, "other", with("right"))}},
		"zstd":                   {all: items{{Add: must(mutate.AppendLayers(imagetest.Image(), zstd))}}},
		"platforms":              {all: platforms},
		"a list of platforms":    {all: items{called(refNameKey, "2", mutate.AppendManifests(empty.Index, platforms...))}},
		"platforms left unsaid":  {all: items{{Add: imagetest.ImageFor("mips", tarOf("other"))}, {Add: with("right")}}},
		"by tag":                 {all: items{called(refNameKey, "1", with("other")), called(refNameKey, "2", with("right"))}},
		"by name":                {all: items{called(fullNameKey, "docker.io/library/b:2", with("other")), called(fullNameKey, "docker.io/library/app:2", with("right"))}},
		"no such name":           {items{called(refNameKey, "a", with("a")), called(refNameKey, "b", with("b"))}, "names or tags: a, b"},
		"no names":               {items{{Add: with("a")}, {Add: with("b")}}, "no name tells apart"},
		"no such platform":       {platforms[:2], "built for linux/mips, not"},
	} {
		t.Run(name, func(t *testing.T) {
			s, dir := newStore(t), layoutOf(t, c.all)
			_, err := s.ImportFolder(t.Context(), dir, "folder/app:2")
			if name == "by name" {
				wantError(t, err, errdefs.ErrInvalid, "library/app:2")
				_, err = s.ImportFolder(t.Context(), dir, "app:2")
			}
			for _, err := range []error{err, tryImport(t, s, "app:2", shell(t, dir, nil, "tar -cz ."))} {
				if c.problem != "" {
					wantError(t, err, errdefs.ErrInvalid, c.problem)
					return
				}
				ok(t, err)
			}
			wantFiles(t, acquire(t, s, "app:2").Root, "right")
			wantStored(t, s, len(must(s.List())), 1, 1)
		})
	}
}

func TestADamagedLayoutIsRefused(t *testing.T) {
	img := imagetest.Image(tarOf("a"))
	manifest, config, layer := blobPath(must(img.Digest())), blobPath(must(img.ConfigName())), blobPath(must(img.Manifest()).Layers[0].Digest)
	for line, problem := range map[string]string{
		"echo >>" + manifest:                      "does not have that digest",
		"sed -i s/A=b/A=c/ " + config:             "does not have that digest",
		"tar -cf " + layer + " index.json":        "a layer has the digest",
		"rm " + layer:                             "lacks the file",
		"rm " + layer + "; mkfifo " + layer:       "lacks the file",
		"sed -i s,sha256:,sha256:../, index.json": "damaged",
		"rm oci-layout":                           "no OCI layout",
	} {
		s, dir := newStore(t), layoutOf(t, items{{Add: img}})
		shell(t, dir, nil, line)
		_, err := s.ImportFolder(t.Context(), dir, "x")
		wantError(t, err, errdefs.ErrInvalid, problem)
		wantStored(t, s, 0, 0, 0)
	}
}

func TestALayoutsSearchIsBounded(t *testing.T) {
	dir := layoutOf(t, nil)
	index := []byte(`{"manifests":[]}`)
	for range 40 { // each lists the one before it twice
		d := Describe(types.OCIImageIndex, index)
		ok(t, os.MkdirAll(filepath.Join(dir, "blobs/sha256"), 0o700))
		ok(t, os.WriteFile(filepath.Join(dir, blobPath(d.Digest)), index, 0o600))
		item := `{"mediaType":"` + string(d.MediaType) + `","digest":"` + d.Digest.String() + `"}`
		index = []byte(`{"manifests":[` + item + "," + item + "]}")
	}
	ok(t, os.WriteFile(filepath.Join(dir, "index.json"), index, 0o600))
	_, err := newStore(t).ImportFolder(t.Context(), dir, "x")
	wantError(t, err, errdefs.ErrInvalid, "too many manifests")
}
