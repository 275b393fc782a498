package registry

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/imagetest"
)

// noise is a file that does not compress away.
var noise = func() string {
	content := make([]byte, 32<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return "noise=" + hex.EncodeToString(content)
}()

// cut breaks the connection after some bytes of the answer.
type cut struct {
	http.ResponseWriter
	left int
}

func (c *cut) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p[:min(len(p), c.left)])
	c.left -= n
	if n < len(p) {
		c.ResponseWriter.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

// serveLayer answers the nth request for a layer, counting from 0.
type serveLayer func(w http.ResponseWriter, r *http.Request, n int, layer []byte)

func withRanges(w http.ResponseWriter, r *http.Request, layer []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(layer))
}

// flakyRegistry returns the name of an image with one layer, and a function that lists the ranges that it was asked for.
func flakyRegistry(t *testing.T, serve serveLayer) (ref string, ranges func() []string) {
	img := imagetest.Image(imagetest.Tar(noise))
	manifest, _ := img.Manifest()
	var mu sync.Mutex
	var asked []string
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if !strings.HasSuffix(r.URL.Path, manifest.Layers[0].Digest.Hex) {
			registry.ServeHTTP(w, r)
			return
		}
		whole := httptest.NewRecorder()
		registry.ServeHTTP(whole, httptest.NewRequest(http.MethodGet, r.URL.Path, nil))
		mu.Lock()
		start, _, _ := strings.Cut(r.Header.Get("Range"), "-")
		n := len(asked)
		asked = append(asked, start)
		mu.Unlock()
		serve(w, r, n, whole.Body.Bytes())
	})
	return reg.Push("app", img), func() []string {
		mu.Lock()
		defer mu.Unlock()
		return asked
	}
}

// afterACut cuts the first answer at 1000 bytes, and leaves the others to then.
func afterACut(then serveLayer) serveLayer {
	return func(w http.ResponseWriter, r *http.Request, n int, layer []byte) {
		if n == 0 {
			withRanges(&cut{w, 1000}, r, layer)
		}
		then(w, r, n, layer)
	}
}

func TestABrokenDownloadIsResumed(t *testing.T) {
	honest := func(w http.ResponseWriter, r *http.Request, _ int, layer []byte) { withRanges(w, r, layer) }
	// once spoils only the answer that follows the cut.
	once := func(spoil http.HandlerFunc) serveLayer {
		return afterACut(func(w http.ResponseWriter, r *http.Request, n int, layer []byte) {
			if n == 1 {
				spoil(w, r)
				return
			}
			withRanges(w, r, layer)
		})
	}
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(code)
		}
	}
	for name, c := range map[string]struct {
		serve serveLayer
		want  string // the first ranges that are asked for
	}{
		"one cut": {afterACut(honest), ",bytes=1000."},
		"more cuts than tries": {
			func(w http.ResponseWriter, r *http.Request, _ int, layer []byte) { withRanges(&cut{w, 1000}, r, layer) }, ",bytes=1000,bytes=2000,",
		},
		"ranges are ignored": {afterACut(func(w http.ResponseWriter, _ *http.Request, _ int, layer []byte) { _, _ = w.Write(layer) }), ",bytes=1000."},
		"an earlier range": {afterACut(func(w http.ResponseWriter, r *http.Request, _ int, layer []byte) {
			r.Header.Set("Range", "bytes=512-")
			withRanges(w, r, layer)
		}), ",bytes=1000."},
		"ranges are refused": {once(status(http.StatusRequestedRangeNotSatisfiable)), ",bytes=1000,."},
		"a busy registry":    {once(status(http.StatusTooManyRequests)), ",bytes=1000,bytes=1000."},
		"a failing gateway":  {once(status(http.StatusBadGateway)), ",bytes=1000,bytes=1000."},
		"no answer":          {once(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), ",bytes=1000,bytes=1000."},
		"a redirect that expires": {func(w http.ResponseWriter, r *http.Request, n int, layer []byte) {
			switch r.URL.RawQuery {
			case "":
				http.Redirect(w, r, fmt.Sprint(r.URL.Path, "?", n+1), http.StatusTemporaryRedirect)
			case fmt.Sprint(n):
				afterACut(honest)(w, r, n-1, layer)
			default:
				w.WriteHeader(http.StatusForbidden)
			}
		}, ",,bytes=1000,bytes=1000."},
	} {
		t.Run(name, func(t *testing.T) {
			ref, ranges := flakyRegistry(t, c.serve)
			wantPull(t, image.New(t.TempDir()), ref, noise)
			if got := strings.Join(ranges(), ",") + "."; !strings.HasPrefix(got, c.want) {
				t.Errorf("asked for %q, want %q", got, c.want)
			}
		})
	}
}

func TestAResumedDownloadIsStillChecked(t *testing.T) {
	ref, _ := flakyRegistry(t, func(w http.ResponseWriter, r *http.Request, n int, layer []byte) {
		if n == 0 {
			layer[4]++ // the time in the gzip header, so that only the blob's own digest can tell
			w = &cut{w, 1000}
		}
		withRanges(w, r, layer)
	})
	wantFailure(t.Context(), t, image.New(t.TempDir()), ref, errdefs.ErrUnavailable, "checksum")
}

func TestADownloadThatMakesNoProgressIsGivenUp(t *testing.T) {
	ref, ranges := flakyRegistry(t, func(w http.ResponseWriter, _ *http.Request, _ int, layer []byte) { _, _ = (&cut{w, 1000}).Write(layer) })
	wantFailure(t.Context(), t, image.New(t.TempDir()), ref, errdefs.ErrUnavailable, "stopped after 1000 of")
	if n := len(ranges()); n < 5 || n > 10 {
		t.Errorf("it asked %d times", n)
	}
}

func TestEveryAnswerIsCutOnceAndTheTokenExpires(t *testing.T) {
	var mu sync.Mutex
	token, seen := 0, map[string]bool{}
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		mu.Lock()
		defer mu.Unlock()
		if r.URL.Path != "/token" && r.Header.Get("Authorization") != fmt.Sprint("Bearer t", token) {
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if !seen[r.URL.Path] {
			seen[r.URL.Path], w = true, &cut{w, 5}
			token++
		}
		if r.URL.Path == "/token" {
			fmt.Fprintf(w, `{"token": "t%d"}`, token)
			return
		}
		registry.ServeHTTP(w, r)
	})
	wantPull(t, image.New(t.TempDir()), reg.Push("app", imagetest.Image(imagetest.Tar(noise))), noise)
}
