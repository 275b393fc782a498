package image

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestNames(t *testing.T) {
	for text, want := range map[string]string{
		"python":                             "python:latest",
		"docker.io/library/python:3.12-slim": "python:3.12-slim",
		"docker.io/acme/tool":                "acme/tool:latest",
		"localhost:5000/a/b:c":               "localhost:5000/a/b:c",
		"docker.io/example.com/a":            "index.docker.io/example.com/a:latest",
		"host":                               "",
		"":                                   "",
		"Upper":                              "",
		"a b":                                "",
	} {
		if got, err := ParseName(text); got.Short != want || (err != nil) != (want == "") {
			t.Errorf("%q gave %q, %v; want %q", text, got.Short, err, want)
		}
	}
	wantError(t, tryImport(t, newStore(t), "x@sha256:"+hashOf(""), tarOf("usr/")), errdefs.ErrInvalid, "only a registry")
}

func TestReadingCreatesNoStore(t *testing.T) {
	s := newStore(t)
	_, err := s.Acquire("x")
	wantError(t, err, ErrNotFound, "sable image pull")
	wantError(t, s.Remove(t.Context(), "x"), ErrNotFound, "x:latest")
	if images, err := s.List(); err != nil || len(images) > 0 {
		t.Errorf("got %v, %v", images, err)
	}
	if _, err := os.Stat(s.dir); err == nil {
		t.Error("the store was created")
	}
}

func TestLayersAreSharedUntilTheLastImageGoes(t *testing.T) {
	s, base := newStore(t), tarOf("base=123")
	mustImport(t, s, "b", saved(base, tarOf("b=4")))
	mustImport(t, s, "a", saved(base, tarOf("a")))
	wantStored(t, s, 2, 2, 3)
	images, err := s.List()
	if err != nil || len(images) != 2 || images[0].Name != "a:latest" || images[0].Size != 3 || images[1].Size != 4 {
		t.Errorf("got %+v, %v", images, err)
	}

	a, b := acquire(t, s, "a"), acquire(t, s, "b")
	inA, _ := os.Stat(filepath.Join(a.Root, "base"))
	inB, _ := os.Stat(filepath.Join(b.Root, "base"))
	if !os.SameFile(inA, inB) {
		t.Error("a file of the common layer is stored twice")
	}
	a.Release()
	ok(t, s.Remove(t.Context(), "a"))
	wantStored(t, s, 1, 1, 2)
	wantFiles(t, b.Root, "b=4", "base=123")

	wantError(t, s.Remove(t.Context(), "b"), errdefs.ErrInvalid, "in use by a sandbox")
	b.Release()
	ok(t, s.Remove(t.Context(), "b"))
	wantStored(t, s, 0, 0, 0)
}

func TestRefOutlivesItsName(t *testing.T) {
	s := newStore(t)
	mustImport(t, s, "x", tarOf("usr/a=old"))
	mustImport(t, s, "alias", tarOf("usr/a=old"))
	old := acquire(t, s, "x")
	ok(t, s.Remove(t.Context(), "alias"))
	mustImport(t, s, "x", tarOf("usr/a=new"))
	wantFiles(t, old.Root, "usr/a=old")
	wantFiles(t, acquire(t, s, "x").Root, "usr/a=new")
	wantStored(t, s, 1, 2, 2) // a VM's disk may yet be made from the old layer

	old.Release()
	ok(t, s.collect())
	wantStored(t, s, 1, 1, 1)
}

func TestConcurrentUse(t *testing.T) {
	s, base := newStore(t), tarOf("base")
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			name := fmt.Sprint("x", i)
			archive := saved(base, tarOf(name))
			for range 8 {
				if err := tryImport(t, s, name, archive); err != nil {
					t.Error(err)
				}
				held, err := s.Acquire(name)
				if err != nil {
					t.Error(err)
					return
				}
				wantFiles(t, held.Root, "base", name)
				held.Release()
				if err := s.Remove(t.Context(), name); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	ok(t, s.collect())
	wantStored(t, s, 0, 0, 0)
}

func TestKilledWriterLeavesASoundStore(t *testing.T) {
	if dir := os.Getenv("SABLE_TEST_IMPORT_INTO"); dir != "" {
		_, err := New(dir).Import(t.Context(), os.Stdin, "x")
		t.Fatalf("the import ended before it was killed: %v", err)
	}
	s := newStore(t)
	mustImport(t, s, "x", tarOf("usr/old"))

	writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	writer.Env = append(os.Environ(), "SABLE_TEST_IMPORT_INTO="+s.dir)
	input, err := writer.StdinPipe()
	ok(t, err)
	ok(t, writer.Start())
	// This is more than the pipe and the reader's buffers hold.
	_, err = input.Write(tarOf("usr/new=" + strings.Repeat("x", 4<<20))[:3<<20])
	ok(t, err)
	ok(t, s.collect())
	ok(t, writer.Process.Kill())
	_ = writer.Wait()

	if left, _ := os.ReadDir(s.path("tmp")); len(left) == 0 {
		t.Fatal("the writer's work was collected while it ran")
	}
	wantFiles(t, acquire(t, s, "x").Root, "usr/old")
	mustImport(t, s, "y", tarOf("usr/y"))
	wantStored(t, s, 2, 2, 2)
}

func TestOtherFormatIsLeftAlone(t *testing.T) {
	s := newStore(t)
	mustImport(t, s, "x", tarOf("usr/"))
	ok(t, os.WriteFile(s.path("version"), []byte("3\n"), 0o600))
	_, listing := s.List()
	_, acquiring := s.Acquire("x")
	for _, err := range []error{listing, acquiring, s.Remove(t.Context(), "x"), tryImport(t, s, "y", tarOf("etc/"))} {
		wantError(t, err, errdefs.ErrUnavailable, "upgrade Sable")
	}
	wantStored(t, s, 1, 1, 1)
}

// Pools and layers of packages go by the ID.
func TestStoringAnImageOfFormat1AgainChangesItsID(t *testing.T) {
	s, root := newStore(t), tarOf("usr/")
	id := hashOf(string(root))
	ok(t, s.create())
	ok(t, os.Mkdir(s.path("roots", hashOf(id)), 0o700))
	ok(t, os.WriteFile(s.rootLock(hashOf(id)), nil, 0o600))
	record := fmt.Appendf(nil, `{"name":"x:latest","digest":"sha256:%s","platform":%q,"layers":[%[1]q]}`, id, hostPlatform)
	ok(t, os.WriteFile(s.path("names", hashOf("x:latest")), record, 0o600))
	old := acquire(t, s, "x")
	mustImport(t, s, "x", root)
	if now := acquire(t, s, "x"); old.ID() != now.Digest || now.ID() == old.ID() || now.Beside("disk") == old.Beside("disk") {
		t.Errorf("the old image is %s at %s, and the new one %s at %s", old.ID(), old.Root, now.ID(), now.Root)
	}
}

func TestDamagedRecordCostsNoLayer(t *testing.T) {
	s := newStore(t)
	mustImport(t, s, "x", tarOf("usr/"))
	record := s.path("names", hashOf("x:latest"))
	ok(t, os.WriteFile(record, []byte("{"), 0o600))
	wantError(t, s.collect(), errdefs.ErrUnavailable, record)
	wantStored(t, s, 1, 1, 1)
	mustImport(t, s, "x", tarOf("usr/"))
	acquire(t, s, "x")
}

func TestStoreCompilesNoRegistryClient(t *testing.T) {
	deps, err := exec.Command(testenv.Program(t, "go"), "list", "-deps", ".").Output()
	ok(t, err)
	if strings.Contains(string(deps), "net/http") {
		t.Errorf("the store depends on net/http:\n%s", deps)
	}
}

func TestAWriterCanGiveUpWaitingForTheCollector(t *testing.T) {
	s := newStore(t)
	mustImport(t, s, "x", tarOf("usr/"))
	collector, err := lockfile.TryLock(s.path("lock"))
	ok(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	wantError(t, s.Remove(ctx, "x"), context.DeadlineExceeded, "")
	collector.Close()
	acquire(t, s, "x").Release()
	ok(t, s.Remove(t.Context(), "x"))
}
