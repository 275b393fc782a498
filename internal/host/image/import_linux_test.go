package image

import (
	"bytes"
	"io"
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image/imagetest"
)

func TestImportTellsCompressionByContent(t *testing.T) {
	s, plain := newStore(t), tarOf("usr/a=1")
	mustImport(t, s, "plain", plain)
	for name, compress := range map[string]func(io.Writer) (io.WriteCloser, error){
		"gzip": func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriterLevel(w, gzip.BestSpeed) },
		"zstd": func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w) },
		"xz":   func(w io.Writer) (io.WriteCloser, error) { return xz.NewWriter(w) },
	} {
		var buf bytes.Buffer
		w, err := compress(&buf)
		ok(t, err)
		_, err = w.Write(plain)
		ok(t, err)
		ok(t, w.Close())
		mustImport(t, s, name, buf.Bytes())
		held := acquire(t, s, name)
		wantFiles(t, held.Root, "usr/a=1")
		if want := "sha256:" + hashOf(string(plain)); held.Digest != want {
			t.Errorf("%s has the digest %s, want %s", name, held.Digest, want)
		}
		wantError(t, tryImport(t, s, "cut", buf.Bytes()[:buf.Len()/2]), errdefs.ErrInvalid, "damaged")
	}
	wantStored(t, s, 4, 1, 1)
}

func TestImportChoosesAmongSavedImages(t *testing.T) {
	s := newStore(t)
	archive := imagetest.Save(map[string]v1.Image{"one:1": imagetest.Image(tarOf("one")), "two:2": imagetest.Image(tarOf("two"))})
	wantError(t, tryImport(t, s, "three", archive), errdefs.ErrInvalid, "two:2")
	mustImport(t, s, "docker.io/library/two:2", archive)
	held := acquire(t, s, "two:2")
	wantFiles(t, held.Root, "two")
	if !slices.Equal(held.Env, []string{"A=b"}) {
		t.Errorf("got the environment %q", held.Env)
	}
}

func TestFailedImportKeepsTheOldImage(t *testing.T) {
	s := newStore(t)
	mustImport(t, s, "x", tarOf("usr/old"))
	config, err := imagetest.Image(tarOf("honest")).RawConfigFile()
	ok(t, err)
	manifest := `manifest.json=[{"Config":"c","Layers":["l"]}]`
	for problem, archive := range map[string][]byte{
		"not a tar archive":            []byte("plain text"),
		"damaged":                      tarOf("usr/a=content")[:515],
		"neither":                      nil,
		"tar -C ROOT":                  tarOf("rootfs/usr/a"),
		"of the OCI layout is damaged": tarOf("oci-layout", "index.json"),
		"built for linux/mips":         imagetest.Save(map[string]v1.Image{"x": imagetest.ImageFor("mips", tarOf("a"))}),
		"configuration has the digest": bytes.Replace(saved(tarOf("a")), []byte("A=b"), []byte("A=c"), 1),
		"a layer has the digest":       tarOf(manifest, "c="+string(config), "l="+string(tarOf("forged"))),
		`lacks "l"`:                    tarOf(manifest, "c="+string(config)),
		"its configuration 0":          tarOf(manifest, "l", `c={"os":"linux"}`),
		`the system "windows"`:         tarOf(manifest, "l", `c={"os":"windows"}`),
	} {
		wantError(t, tryImport(t, s, "x", archive), errdefs.ErrInvalid, problem)
		wantStored(t, s, 1, 1, 1)
	}
	wantFiles(t, acquire(t, s, "x").Root, "usr/old")
}
