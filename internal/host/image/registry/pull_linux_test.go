package registry

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/imagetest"
)

var base = imagetest.Tar("base=1", "gone")

func asksForBase(r *http.Request) bool {
	manifest, _ := imagetest.Image(base).Manifest()
	return strings.HasSuffix(r.URL.Path, manifest.Layers[0].Digest.Hex)
}

func wantPull(t *testing.T, store *image.Store, ref string, want ...string) {
	t.Helper()
	var last image.Progress
	if _, err := Pull(t.Context(), store, ref, func(p image.Progress) { last = p }); err != nil {
		t.Error(err)
		return
	}
	if last.Bytes == 0 || last.Bytes != last.TotalBytes || last.Layers != last.TotalLayers {
		t.Errorf("progress ended at %+v", last)
	}
	held, err := store.Acquire(ref)
	if err != nil {
		t.Error(err)
		return
	}
	defer held.Release()
	if got := imagetest.Files(held.Root); !slices.Equal(got, want) || !slices.Equal(held.Env, []string{"A=b"}) {
		t.Errorf("got %q and the environment %q, want %q", got, held.Env, want)
	}
}

func wantFailure(ctx context.Context, t *testing.T, store *image.Store, ref string, class error, text string) {
	t.Helper()
	if _, err := Pull(ctx, store, ref, nil); !errors.Is(err, class) || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want %q of class %q", err, text, class)
	}
	if _, err := store.Acquire(ref); !errors.Is(err, image.ErrNotFound) {
		t.Errorf("after a failed pull, Acquire gave %v", err)
	}
}

func TestConcurrentPullsDownloadALayerOnce(t *testing.T) {
	var downloads atomic.Int32
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if asksForBase(r) {
			downloads.Add(1)
		}
		registry.ServeHTTP(w, r)
	})
	dir := t.TempDir()
	var wg sync.WaitGroup
	for _, name := range []string{"one", "two"} {
		ref := reg.Push(name, imagetest.Image(base, imagetest.Tar(".wh.gone", name)))
		for range 2 {
			wg.Go(func() { wantPull(t, image.New(dir), ref, "base=1", name) })
		}
	}
	wg.Wait()
	if n := downloads.Load(); n != 1 {
		t.Errorf("the common layer was downloaded %d times", n)
	}
}

func TestOnlyPullFollowsAMovedTag(t *testing.T) {
	reg, store := imagetest.NewRegistry(t, nil), image.New(t.TempDir())
	for _, content := range []string{"first", "second"} {
		held, err := acquire(t.Context(), store, reg.Push("app", imagetest.Image(imagetest.Tar(content))), nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := imagetest.Files(held.Root); !slices.Equal(got, []string{"first"}) {
			t.Errorf("after the %s push, got %q", content, got)
		}
		held.Release()
	}
	wantPull(t, store, reg.Host+"/app", "second")
}

func TestPullChoosesThePlatform(t *testing.T) {
	reg, store := imagetest.NewRegistry(t, nil), image.New(t.TempDir())
	index := func(archs ...string) (index v1.ImageIndex) {
		index = empty.Index
		for _, arch := range archs {
			index = mutate.AppendManifests(index, mutate.IndexAddendum{
				Add:        imagetest.ImageFor(arch, imagetest.Tar(arch)),
				Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
			})
		}
		return index
	}
	both := index("mips", runtime.GOARCH)
	digest, _ := both.Digest()
	ref := reg.Push("both:1", both)
	wantPull(t, store, ref, runtime.GOARCH)
	wantPull(t, store, ref+"@"+digest.String(), runtime.GOARCH)
	wantFailure(t.Context(), t, store, reg.Push("index", index("mips")), errdefs.ErrInvalid, "built for linux/mips")
	wantFailure(t.Context(), t, store, reg.Push("single", imagetest.ImageFor("mips", base)), errdefs.ErrInvalid, "built for linux/mips")
	wantFailure(t.Context(), t, store, reg.Host+"/both:2", errdefs.ErrInvalid, "does not have it")
}

func TestSpoiledDownloadsStoreNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	isConfig := func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/blobs/") && !asksForBase(r) }
	for name, c := range map[string]struct {
		applies func(*http.Request) bool
		spoil   func([]byte) []byte
		ctx     context.Context
		class   error
		text    string
	}{
		"cut short": {asksForBase, func(b []byte) []byte { return b[:len(b)/2] }, t.Context(), errdefs.ErrUnavailable, "try again"},
		"too long":  {asksForBase, func(b []byte) []byte { return append(b, b...) }, t.Context(), errdefs.ErrInvalid, "larger than"},
		// The byte is in the gzip header's time, so only the blob's own digest can tell.
		"layer changed": {asksForBase, func(b []byte) []byte { b[4]++; return b }, t.Context(), errdefs.ErrUnavailable, "checksum"},
		"config changed": {isConfig, func(b []byte) []byte { return []byte(strings.Replace(string(b), "A=b", "A=c", 1)) },
			t.Context(), errdefs.ErrUnavailable, "checksum"},
		"interrupted": {asksForBase, func([]byte) []byte { cancel(); return nil }, ctx, context.Canceled, "cannot pull"},
	} {
		t.Run(name, func(t *testing.T) {
			var mended atomic.Bool
			reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
				if mended.Load() || !c.applies(r) {
					registry.ServeHTTP(w, r)
					return
				}
				answer := httptest.NewRecorder()
				r.Header.Del("Range")
				registry.ServeHTTP(answer, r)
				w.(http.Flusher).Flush()
				_, _ = w.Write(c.spoil(answer.Body.Bytes()))
			})
			dir, ref := t.TempDir(), reg.Push("app", imagetest.Image(base))
			wantFailure(c.ctx, t, image.New(dir), ref, c.class, c.text)
			if left, _ := filepath.Glob(dir + "/*/*"); len(left) > 0 {
				t.Errorf("the pull left %q", left)
			}
			mended.Store(true)
			wantPull(t, image.New(dir), ref, "base=1", "gone")
		})
	}
}

func TestSecondAttemptKeepsFinishedLayers(t *testing.T) {
	var downloads atomic.Int32
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	img := imagetest.Image(base, imagetest.Tar("top"))
	manifest, _ := img.Manifest()
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if asksForBase(r) {
			downloads.Add(1)
		} else if ctx.Err() == nil && strings.HasSuffix(r.URL.Path, manifest.Layers[1].Digest.Hex) {
			<-r.Context().Done()
			return
		}
		registry.ServeHTTP(w, r)
	})
	store, ref := image.New(t.TempDir()), reg.Push("app", img)
	_, err := Pull(ctx, store, ref, func(p image.Progress) {
		if p.Layers == 1 {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	wantPull(t, store, ref, "base=1", "gone", "top")
	if n := downloads.Load(); n != 1 {
		t.Errorf("the finished layer was downloaded %d times", n)
	}
}

func TestPinnedDigestIsChecked(t *testing.T) {
	pin := "sha256:" + strings.Repeat("0", 64)
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		r.URL.Path = strings.Replace(r.URL.Path, pin, "latest", 1)
		registry.ServeHTTP(w, r)
	})
	ref := reg.Push("app", imagetest.Image(base)) + "@" + pin
	wantFailure(t.Context(), t, image.New(t.TempDir()), ref, errdefs.ErrUnavailable, "does not match")
}

func TestPullAsksDockersCredentialHelper(t *testing.T) {
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if user, password, _ := r.BasicAuth(); user != "user" || password != "pass" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		registry.ServeHTTP(w, r)
	})
	store, ref := image.New(t.TempDir()), reg.Push("private", imagetest.Image(base))
	wantFailure(t.Context(), t, store, ref, errdefs.ErrInvalid, "docker login "+reg.Host)

	dir := t.TempDir()
	for name, content := range map[string]string{
		"config.json":            `{"credHelpers": {"` + reg.Host + `": "test"}}`,
		"docker-credential-test": "#!/bin/sh\necho '{\"Username\": \"user\", \"Secret\": \"pass\"}'\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("PATH", dir)
	wantPull(t, store, ref, "base=1", "gone")
}
