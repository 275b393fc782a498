package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/errdefs"
)

const fuzzDisk = 256 << 10

// commitHostile takes each stream the way of a sandbox's layer, from the store to its lower folder. A stream may be
// refused, but only as invalid. outside, which has a canary, must stay as it is.
func commitHostile(t *testing.T, outside string, streams ...[]byte) {
	s := newStore(t)
	w, err := s.Begin(t.Context())
	ok(t, err)
	base, err := w.AddLayer(t.Context(), bytes.NewReader(tarOf("a/b/c=1", "b -> "+outside, "c=2")))
	ok(t, err)
	layers := []string{base}
	for _, stream := range streams {
		id, err := w.AddChanges(t.Context(), bytes.NewReader(stream), fuzzDisk)
		var held *Lowers
		if err == nil {
			wantBounded(t, s, id)
			held, err = s.Lowers(t.Context(), append(layers, id), trueOwners{})
		}
		if err == nil {
			layers = append(layers, id)
			held.Release()
		} else if !errors.Is(err, errdefs.ErrInvalid) {
			t.Errorf("the store failed, and did not refuse: %v", err)
		}
	}
	wantHarmless(t, s)
	wantFiles(t, outside, "canary=safe")
	if info, err := os.Stat(outside + "/canary"); err != nil || info.Mode() != 0o640 {
		t.Errorf("the canary is %v, %v", info, err)
	}
	w.Close()
	wantStored(t, s, 0, 0, 0)
	wantLowers(t, s, 0)
}

// wantBounded checks that a stored layer's files fit the disk, and that it gives back its stream.
func wantBounded(t *testing.T, s *Store, id string) {
	l, err := s.layer(id)
	ok(t, err)
	ok(t, l.WriteTar(t.Context(), io.Discard))
	var size int64
	ok(t, readIndex(t.Context(), l.dir, func(e entry, content string) error {
		info, err := os.Lstat(content)
		if err == nil {
			size += info.Size()
		} else if e.Kind != kindFile && errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	if size > fuzzDisk {
		t.Errorf("the layer has %d bytes", size)
	}
}

func canary(f *testing.F) string {
	dir := f.TempDir()
	if err := errors.Join(os.WriteFile(dir+"/canary", []byte("safe"), 0o600), os.Chmod(dir+"/canary", 0o640)); err != nil {
		f.Fatal(err)
	}
	return dir
}

// sparse returns an archive with one file of that size, which is all a hole. Go writes no such records, so they go in under another name.
func sparse(t testing.TB, size int64) []byte {
	records := map[string]string{"GNU_sparse.size": fmt.Sprint(size), "GNU_sparse.numblocks": "1", "GNU_sparse.map": fmt.Sprint(size, ",0")}
	return bytes.ReplaceAll(archiveOf(t, tar.Header{Name: "holes", PAXRecords: records}), []byte("GNU_sparse"), []byte("GNU.sparse"))
}

// FuzzLayerStream varies the bytes of the stream.
func FuzzLayerStream(f *testing.F) {
	outside := canary(f)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(tarOf("zeros=" + strings.Repeat("\x00", 2*fuzzDisk))) // a buffer takes all
	w.Close()
	attribute := func(name, value string) map[string]string { return map[string]string{"SCHILY.xattr." + name: value} }
	for _, seed := range [][]byte{
		nil, packed.Bytes(), sparse(f, 1<<40), sparse(f, 9000), tarOf("cut=" + strings.Repeat("x", 2000))[:1000],
		tarOf("a/.wh.b", "b/.wh.canary", "a/.wh..wh..opq", ".wh..", ".wh.x/y"),
		tarOf("b/canary=changed", "0777 7:7 b/", "up -> ../../../..", "up/up/x", "copy => b/canary"),
		tarOf("../x"), tarOf("x -> y", "y -> x", "x/z"), tarOf("6777 0:0 set-id=1", "6777 7:7 again => c", "0000 7:7 closed/", "closed/a=1"),
		tarOf(strings.Repeat("d/", 1400)+"f", "l -> "+strings.Repeat("d/", 1400), "l/"+strings.Repeat("e/", 1400)+"f"),
		archiveOf(f,
			tar.Header{Typeflag: tar.TypeChar, Name: "a"}, tar.Header{Typeflag: tar.TypeBlock, Name: "disk", Devmajor: 8, Mode: 0o666},
			tar.Header{Typeflag: tar.TypeDir, Name: "d", PAXRecords: attribute("user.overlay.redirect", "/a")},
			tar.Header{Name: "m", PAXRecords: attribute("trusted.overlay.metacopy", "y")},
			tar.Header{Name: "p", Mode: 0o755, Uid: 1 << 30, PAXRecords: attribute("security.capability", netRawCapability)}),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stream []byte) { commitHostile(t, outside, stream) })
}

// FuzzLayerEntries varies the entries of two well-formed layers, which checksums keep the other target from doing.
func FuzzLayerEntries(f *testing.F) {
	outside := canary(f)
	for _, seed := range []string{"", "a link, and then a file that is written through it", "\x04\x01\x03\x03\x02\x07\x03\x00\x01\x09\x00\x00\x03\x03\x01\x07\x04\x00\x04\x00\x00\x04"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, choices []byte) {
		choose := func(n int) (chosen int) {
			if len(choices) > 0 {
				chosen, choices = int(choices[0])%n, choices[1:]
			}
			return chosen
		}
		var headers []tar.Header
		for len(choices) > 0 && len(headers) < 40 {
			headers = append(headers, chosenEntry(choose, []int{0, 7, 70_000, 1 << 30}, outside, outside+"/canary", "..", "/", strings.Repeat("../", 30)+outside[1:]))
		}
		commitHostile(t, outside, archiveOf(t, headers[:len(headers)/2]...), archiveOf(t, headers[len(headers)/2:]...))
	})
}

// endless is a stream that never ends, and counts what is taken from it.
type endless struct {
	part []byte
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.part[e.read%len(e.part):])
	e.read += n
	return n, nil
}

func TestALayerPastTheDiskLimitIsRefusedAtOnce(t *testing.T) {
	unended := func(archive []byte) []byte { return archive[:len(archive)-1024] }
	for name, part := range map[string][]byte{
		"files": unended(tarOf("f=" + strings.Repeat("x", 50_000))), "entries": unended(tarOf("d/")), "holes": sparse(t, 1<<40), "padding": make([]byte, 4096),
	} {
		s, stream := newStore(t), &endless{part: part}
		w, err := s.Begin(t.Context())
		ok(t, err)
		_, err = w.AddChanges(t.Context(), stream, fuzzDisk)
		w.Close()
		wantError(t, err, errdefs.ErrInvalid, "give a larger Limits.Disk")
		if left, _ := filepath.Glob(s.path("*", "*")); stream.read > 12*fuzzDisk || len(left) > 0 {
			t.Errorf("%s: %d bytes were read, and the store has %q", name, stream.read, left)
		}
	}
}
