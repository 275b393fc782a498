// These tests build real images, in real sandboxes.
package buildstore_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// small keeps a step's scratch space in memory. A cached image's steps have more.
var small = sable.Limits{Memory: 512 << 20, Disk: 32 << 20}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, class error, text string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want %q of class %q", err, text, class)
	}
}

func store(t *testing.T) *image.Store {
	s, err := image.Default()
	ok(t, err)
	return s
}

// putShell stores an image that has a shell and entries.
func putShell(t *testing.T, name string, entries ...string) {
	archive := imagetest.Save(map[string]v1.Image{name: imagetest.Image(imagetest.Shell(), imagetest.Tar(entries...))})
	_, err := store(t).Import(t.Context(), bytes.NewReader(archive), name)
	ok(t, err)
}

// debian returns the name of a stored image that has apt and Perl.
func debian(t *testing.T) string {
	const name = "debian-with-apt"
	testenv.Slow(t)
	path := os.Getenv("SABLE_TEST_APT_ROOT")
	testenv.That(t, path != "", "SABLE_TEST_APT_ROOT, from rigs/apt-image")
	if held, err := store(t).Acquire(name); err == nil {
		held.Release()
		return name
	}
	root, err := os.Open(path)
	ok(t, err)
	defer root.Close()
	_, err = store(t).Import(t.Context(), root, name)
	ok(t, err)
	return name
}

// log is a Spec.Progress that several starts may share.
type log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *log) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.text.Reset()
	return l.text.String()
}

func run(t *testing.T, b sable.Backend, spec sable.Spec, line string) (string, error) {
	spec.Limits.Timeout = sable.Unlimited
	sandbox, err := sable.Open(t.Context(), b, spec)
	if err != nil {
		return "", err
	}
	r, err := sandbox.Exec(t.Context(), sable.Command{Argv: []string{"/bin/sh", "-c", line}})
	if err = errors.Join(err, sandbox.Close()); err != nil {
		return "", err
	}
	return r.Stdout + r.Stderr, nil
}

func prints(t *testing.T, spec sable.Spec, line, want string) {
	t.Helper()
	if got, err := run(t, native.New(), spec, line); got != want || err != nil {
		t.Errorf("%s printed %q, %v; want %q", line, got, err, want)
	}
}
