package image

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/guest/overlay"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/testenv"
)

// trueOwners gives files the image's own ids, as far as this user may.
type trueOwners struct {
	before func(files []Owned) // may be nil
}

func (trueOwners) Name() string { return "true" }

func (o trueOwners) Apply(_ context.Context, root string, files []Owned) error {
	if o.before != nil {
		o.before(files)
	}
	for _, f := range files {
		_ = os.Lchown(root+f.Path, f.UID, f.GID) // a failure shows in the owners
		for name, value := range f.Xattrs {
			_ = unix.Lsetxattr(root+f.Path, name, value, 0)
		}
	}
	return nil
}

// storeLayer stores a stream as a layer that no image has.
func storeLayer(t *testing.T, s *Store, stream []byte) (string, error) {
	ok(t, s.create())
	id, blob := hashOf(string(stream)), Blob{Open: func(context.Context) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(stream)), nil }}
	return id, s.ensureLayer(t.Context(), id, &budget{limits: s.limits}, blob, func(int) {})
}

func lowersOf(t *testing.T, s *Store, owners Owners, layers ...[]byte) *Lowers {
	t.Helper()
	var ids []string
	for _, layer := range layers {
		ids = append(ids, hashOf(string(layer)))
	}
	held, err := s.Lowers(t.Context(), ids, owners)
	ok(t, err)
	t.Cleanup(held.Release)
	return held
}

func wantLowers(t *testing.T, s *Store, want int) {
	t.Helper()
	if entries, _ := os.ReadDir(s.path("lowers")); len(entries) != want {
		t.Errorf("there are %d lower folders, want %d", len(entries), want)
	}
}

const netRawCapability = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// oneOf picks with choose, which returns a number below the one that it is given.
func oneOf[T any](choose func(int) int, from ...T) T { return from[choose(len(from))] }

// chosenEntry makes an entry among so few names that entries often meet. Its owners are among ids, and a link leads to one of targets.
func chosenEntry(choose func(int) int, ids []int, targets ...string) tar.Header {
	path := func() string { return oneOf(choose, "", "", "a/", "a/", "b/", "a/b/") + oneOf(choose, "a", "b", "c") }
	h := tar.Header{
		Typeflag: tar.TypeReg, Name: path(), Uid: oneOf(choose, ids...), Gid: oneOf(choose, ids...), ModTime: time.Unix(int64(1+choose(3)), 0),
		Mode: oneOf[int64](choose, 0o644, 0o644, 0o755, 0o755, 0o600, 0, 0o1777, 0o4755, 0o2750), PAXRecords: map[string]string{},
	}
	dir, base := filepath.Split(h.Name)
	switch choose(12) {
	case 0, 1, 2:
		h.Typeflag = tar.TypeDir
	case 3:
		h.Typeflag, h.Linkname = tar.TypeSymlink, oneOf(choose, append(targets, path())...)
	case 4, 5:
		h.Typeflag, h.Linkname = tar.TypeLink, path()
	case 6:
		h.Name = dir + oneOf(choose, whiteoutPrefix+base, whiteoutPrefix+base, opaqueMarker, whiteoutPrefix+"d/"+base)
	case 7:
		h.Typeflag, h.Devmajor = oneOf[byte](choose, tar.TypeFifo, tar.TypeChar, tar.TypeBlock), int64(choose(2))
	default:
		h.Size = int64(choose(9))
	}
	if x := choose(12); x < 5 {
		name := []string{"user.note", "user.overlay.opaque", "trusted.overlay.opaque", "user.overlay.redirect", protocol.FileCapabilities}[x]
		h.PAXRecords["SCHILY.xattr."+name] = []string{"note", "y", "y", "/b", netRawCapability}[x]
	}
	return h
}

func archiveOf(t testing.TB, headers ...tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for i, h := range headers {
		if err := w.WriteHeader(&h); err != nil {
			t.Fatal(err)
		}
		_, _ = w.Write(bytes.Repeat([]byte{'a' + byte(i%26)}, int(h.Size))) // Close reports a failure
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

// wantHarmless checks that nothing in the store gives anybody anything on the host, or steers the kernel's overlay.
func wantHarmless(t *testing.T, s *Store) {
	t.Helper()
	names := make([]byte, 64<<10)
	ok(t, filepath.Walk(s.dir, func(path string, info fs.FileInfo, err error) error {
		if os.IsPermission(err) { // an ordinary user's closed folder
			return nil
		}
		ok(t, err)
		size, _ := unix.Llistxattr(path, names)
		mode, listed := info.Mode(), string(names[:max(size, 0)])
		if !mode.IsDir() && mode&(fs.ModeSetuid|fs.ModeSetgid) != 0 || strings.Contains(listed, protocol.FileCapabilities) || strings.Contains(listed, ".overlay.") ||
			mode&fs.ModeDevice != 0 && (mode&fs.ModeCharDevice == 0 || info.Sys().(*syscall.Stat_t).Rdev != 0) {
			t.Errorf("%s has the mode %v and the attributes %q", path, mode, listed)
		}
		return nil
	}))
}

// seenEntry is an entry of a writable root.
type seenEntry struct {
	Kind               kind
	Mode               int64
	UID, GID           int
	Time               int64
	Content, FirstName string
	Note, Capability   bool
}

// expected lists what a writable root is to show of a tree.
func expected(t *testing.T, root *node) map[string]seenEntry {
	all, first := map[string]seenEntry{}, map[*attributes]string{}
	root.walk("/", func(name string, n *node) bool {
		if _, inMade := all[filepath.Dir(name)]; name != "/" && (!inMade || !isMade(filepath.Base(name), n)) {
			return true
		}
		has := func(x string) bool { return n.attrs.owned(name).Xattrs[x] != nil }
		e := seenEntry{Kind: n.kind, Mode: n.attrs.Mode, UID: n.attrs.UID, GID: n.attrs.GID, Time: n.time}
		switch n.kind {
		case kindSymlink:
			e.Mode, e.Time, e.Content = 0o777, 0, n.target
		case kindFIFO:
			e.Mode &^= 0o6000 // they mean nothing there, and the host has none
		case kindDir:
			e.Note = has("user.note")
		case kindFile:
			content, err := os.ReadFile(n.target)
			ok(t, err)
			if first[n.attrs] == "" {
				first[n.attrs] = name
			}
			e.Content, e.FirstName, e.Note, e.Capability = string(content), first[n.attrs], has("user.note"), has(protocol.FileCapabilities)
		}
		all[name] = e
		return true
	})
	return all
}

// mounted lists what the kernel's overlay shows of held, with the set-id files laid over it as a sandbox has them.
func mounted(t *testing.T, held *Lowers, work string) map[string]seenEntry {
	ok(t, unix.Mount("tmpfs", work, "tmpfs", 0, "mode=700"))
	defer func() { ok(t, unix.Unmount(work, unix.MNT_DETACH)) }()
	root, lowers := work+"/root", work+"/top"
	archive, err := os.Open(filepath.Join(held.Dir, held.SetID))
	ok(t, err)
	defer archive.Close()
	ok(t, os.Mkdir(root, 0o755))
	ok(t, os.Mkdir(lowers, 0o755))
	ok(t, overlay.Unpack(archive, lowers))
	for _, folder := range held.Folders {
		lowers += ":" + filepath.Join(held.Dir, folder)
	}
	err = unix.Mount("overlay", root, "overlay", unix.MS_NOSUID|unix.MS_NODEV, "userxattr,lowerdir="+lowers)
	testenv.That(t, err == nil, "overlayfs")

	all, first := map[string]seenEntry{}, map[[2]uint64]string{}
	ok(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		ok(t, err)
		name, st := filepath.Join("/", path[len(root):]), info.Sys().(*syscall.Stat_t)
		has := func(x string) bool {
			_, err := unix.Lgetxattr(path, x, nil)
			return err == nil
		}
		e := seenEntry{Mode: int64(st.Mode & 0o7777), UID: int(st.Uid), GID: int(st.Gid), Time: st.Mtim.Sec, Note: has("user.note")}
		e.Kind = map[fs.FileMode]kind{0: kindFile, fs.ModeDir: kindDir, fs.ModeSymlink: kindSymlink, fs.ModeNamedPipe: kindFIFO}[info.Mode().Type()]
		switch e.Kind {
		case kindSymlink:
			e.Time = 0
			e.Content, err = os.Readlink(path)
		case kindFile:
			id := [2]uint64{st.Dev, st.Ino}
			if first[id] == "" {
				first[id] = name
			}
			var content []byte
			content, err = os.ReadFile(path)
			e.Content, e.FirstName, e.Capability = string(content), first[id], has(protocol.FileCapabilities)
		}
		all[name] = e
		return err
	}))
	return all
}

func TestTheKernelShowsWhatTheTreeHas(t *testing.T) {
	testenv.Slow(t)
	if !testenv.Unshared(t, 0) {
		return
	}
	work, ids := t.TempDir(), []int{0, 0, 0, 7, 1000}
	if os.Chown(work, 7, 1000) != nil { // an ordinary user's namespace has one id
		ids = []int{0}
	}
	random, stacked := rand.New(rand.NewPCG(1, 2)), 0
	for round := range 40 {
		s := newStore(t)
		var layers []string
		model := newTree(s.limits)
		for len(layers) < 6 {
			var headers []tar.Header
			for trial := (&tree{root: model.root.copy(map[*attributes]*attributes{}), budget: model.budget, layer: model.layer + 1}); len(headers) < 5; {
				h := chosenEntry(random.IntN, ids)
				e, err := entryOf(&h)
				ok(t, err)
				if again := (&tree{root: trial.root.copy(map[*attributes]*attributes{}), budget: trial.budget, layer: trial.layer}); again.apply(e, "") == nil {
					trial, headers = again, append(headers, h)
				}
			}
			id, err := storeLayer(t, s, archiveOf(t, headers...))
			ok(t, err)
			layers = append(layers, id)
			ok(t, model.applyStored(t.Context(), s.path("layers", layerFolder(id))))
			if random.IntN(3) == 0 { // the next folder then has several layers
				continue
			}
			// The collector must not take the layers, which no image has.
			writer, err := os.Open(s.path("lock"))
			ok(t, err)
			ok(t, unix.Flock(int(writer.Fd()), unix.LOCK_SH))
			held, err := s.Lowers(t.Context(), layers, trueOwners{})
			ok(t, err)
			want, got := expected(t, model.root), mounted(t, held, work)
			for name := range setIDPaths(model.root) { // before Linux 6.6, tmpfs has no such attributes
				w, g := want[name], got[name]
				w.Note, g.Note = false, false
				want[name], got[name] = w, g
			}
			delete(want, "/") // it is the writable layer's
			delete(got, "/")
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatalf("round %d, with %d layers in %d folders (-want +got):\n%s", round, len(layers), len(held.Folders), diff)
			}
			stacked = max(stacked, len(held.Folders))
			held.Release()
			writer.Close()
		}
		wantHarmless(t, s)
	}
	if stacked < 5 {
		t.Errorf("no root had more than %d folders", stacked)
	}
}

func TestATallStackHasFewFolders(t *testing.T) {
	s := newStore(t)
	var layers [][]byte
	for i := range maxLowers + 2 {
		layers = append(layers, tarOf(fmt.Sprint("f", i)))
	}
	mustImport(t, s, "x", saved(layers...))
	for i := range layers {
		want := i + 1
		if want > maxLowers {
			want -= maxLowers / 2
		}
		if held := lowersOf(t, s, trueOwners{}, layers[:i+1]...); len(held.Folders) != want {
			t.Errorf("%d layers have %d folders", i+1, len(held.Folders))
		}
	}
}

func TestLowersStayWhileASandboxOrAnImageHasThem(t *testing.T) {
	s, base, top := newStore(t), tarOf("usr/base=1"), tarOf("usr/top=2")
	mustImport(t, s, "base", saved(base))
	mustImport(t, s, "top", saved(base, top))
	lowersOf(t, s, trueOwners{}, base).Release()
	held := lowersOf(t, s, trueOwners{}, base, top)
	ok(t, s.Remove(t.Context(), "top"))
	ok(t, s.Remove(t.Context(), "base"))
	wantStored(t, s, 0, 0, 0)
	wantFiles(t, filepath.Join(held.Dir, held.Folders[0]), "usr/top=2")
	wantFiles(t, filepath.Join(held.Dir, held.Folders[1]), "usr/base=1")
	held.Release()
	mustImport(t, s, "base", saved(base))
	wantLowers(t, s, 1)
	ok(t, s.Remove(t.Context(), "base"))
	wantLowers(t, s, 0)
}

func TestTheCollectorTakesAStackFromTheTop(t *testing.T) {
	s, layers := newStore(t), [][]byte{tarOf("a"), tarOf("b"), tarOf("c"), tarOf("d")}
	mustImport(t, s, "x", saved(layers...))
	var held *Lowers
	for i := range layers {
		held = lowersOf(t, s, trueOwners{}, layers[:i+1]...)
	}
	entries, err := os.ReadDir(held.Dir)
	ok(t, err)
	s.sortTopFirst(entries)
	if !slices.EqualFunc(entries, held.Folders, func(e fs.DirEntry, folder string) bool { return e.Name()+"/fs" == folder }) {
		t.Errorf("it takes %v from %v", entries, held.Folders)
	}
}

func TestLowersAreMadeAndCollectedSideBySide(t *testing.T) {
	s, base := newStore(t), tarOf("base")
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			name := fmt.Sprint("x", i)
			layers := []string{hashOf(string(base)), hashOf(string(tarOf(name)))}
			for archive := range slices.Values(slices.Repeat([][]byte{saved(base, tarOf(name))}, 5)) {
				err := tryImport(t, s, name, archive)
				var held [2]*Lowers
				for n := 0; n < 2 && err == nil; n++ {
					held[n], err = s.Lowers(t.Context(), layers[:n+1], trueOwners{})
				}
				if err != nil {
					t.Error(err)
					return
				}
				held[0].Release()
				if err := s.Remove(t.Context(), name); err != nil {
					t.Error(err)
				}
				wantFiles(t, filepath.Join(held[1].Dir, held[1].Folders[0]), name)
				wantFiles(t, filepath.Join(held[1].Dir, held[1].Folders[1]), "base")
				held[1].Release()
			}
		})
	}
	wg.Wait()
	ok(t, s.collect())
	wantLowers(t, s, 0)
}

func TestAKilledWriterLeavesNoLowerFolder(t *testing.T) {
	layer := tarOf("usr/a=1")
	if dir := os.Getenv("SABLE_TEST_LOWERS_IN"); dir != "" {
		lowersOf(t, New(dir), trueOwners{func([]Owned) {
			_ = unix.Kill(os.Getpid(), unix.SIGKILL)
			select {}
		}}, layer)
	}
	s := newStore(t)
	mustImport(t, s, "x", layer)
	writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	writer.Env = append(os.Environ(), "SABLE_TEST_LOWERS_IN="+s.dir)
	if out, err := writer.CombinedOutput(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("the writer ended with %v: %s", err, out)
	}
	wantLowers(t, s, 0)
	held := lowersOf(t, s, trueOwners{}, layer)
	wantFiles(t, filepath.Join(held.Dir, held.Folders[0]), "usr/a=1")
	wantStored(t, s, 1, 1, 1)
}

func TestTheCodeStandsInForAPackerInAWritableRootToo(t *testing.T) {
	layer := tarOf("0700 1234:1234 bin/", "0700 1234:1234 bin/sh=1")
	for want, archive := range map[string][]byte{"[{/bin/sh 1000 1000 map[]} {/bin 1000 1000 map[]}]": layer, "[{/bin/sh 1234 1234 map[]} {/bin 1234 1234 map[]}]": saved(layer)} {
		s, got := newStore(t), ""
		mustImport(t, s, "x", archive)
		lowersOf(t, s, trueOwners{func(files []Owned) { got = fmt.Sprint(files) }}, layer)
		if got != want {
			t.Errorf("the owners are %s, want %s", got, want)
		}
	}
}

func TestTheArchiveOfSetIDFilesIsBounded(t *testing.T) {
	var headers []tar.Header
	for i := range 20 {
		headers = append(headers, tar.Header{Typeflag: tar.TypeReg, Name: fmt.Sprint("f", i), Mode: 0o4755, PAXRecords: map[string]string{"SCHILY.xattr.user.a": strings.Repeat("x", 1000<<10)}})
	}
	root := newTree(defaultLimits)
	for _, h := range headers {
		e, err := entryOf(&h)
		ok(t, err)
		ok(t, root.apply(e, ""))
	}
	if kept := len(setIDPaths(root.root)); kept != 16 {
		t.Errorf("the archive has %d files with a megabyte of attributes each", kept)
	}
}

func TestAnImageOfFormat1HasNoLowersOrParts(t *testing.T) {
	s, id := newStore(t), hashOf("")
	ok(t, s.create())
	ok(t, os.Mkdir(s.path("roots", hashOf(id)), 0o700))
	ok(t, os.WriteFile(s.rootLock(hashOf(id)), nil, 0o600))
	record := fmt.Appendf(nil, `{"name":"x:latest","digest":"sha256:%s","platform":%q,"layers":[%[1]q]}`, id, hostPlatform)
	ok(t, os.WriteFile(s.path("names", hashOf("x:latest")), record, 0o600))
	old := acquire(t, s, "x")
	_, noLayers := old.Layers()
	_, noConfig := old.Config()
	for _, err := range []error{noLayers, noConfig, s.Export(t.Context(), "x", io.Discard)} {
		wantError(t, err, errdefs.ErrInvalid, "pull or import it again")
	}
	if old.Folders() != nil {
		t.Error("its scratch folders are no longer empty")
	}
}
