package registry

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/imagetest"
)

var pushed = imagetest.Image(base, imagetest.Tar("4750 7:8 program=1", ".wh.gone"))

// pushFrom imports an image into the store at dir, and pushes it to ref.
func pushFrom(ctx context.Context, t *testing.T, dir, ref string) (image.Name, string, error) {
	t.Helper()
	store := image.New(dir)
	_, importErr := store.Import(t.Context(), bytes.NewReader(imagetest.Save(map[string]v1.Image{"x": pushed})), "x")
	to, err := image.ParseName(ref)
	if err := errors.Join(importErr, err); err != nil {
		t.Fatal(err)
	}
	digest, err := Push(ctx, store, "x", to, nil)
	if left, _ := filepath.Glob(dir + "/tmp/*"); len(left) > 0 {
		t.Errorf("the push left %q", left)
	}
	return to, digest, err
}

func TestPushSendsWhatWentIn(t *testing.T) {
	var uploads atomic.Int32
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if r.Method == http.MethodPatch && uploads.Add(1) == 1 {
			_, _ = io.CopyN(io.Discard, r.Body, 10)
			panic(http.ErrAbortHandler)
		}
		registry.ServeHTTP(w, r)
	})
	for range 2 {
		to, digest, err := pushFrom(t.Context(), t, t.TempDir(), reg.Host+"/team/app:1")
		if err != nil {
			t.Fatal(err)
		}
		got, err := remote.Image(to.Ref.Context().Digest(digest))
		if err == nil {
			err = validate.Image(got) // its layers have the digests that its configuration lists
		}
		if err != nil {
			t.Fatal(err)
		}
		gotConfig, _ := got.ConfigName()
		if want, _ := pushed.ConfigName(); gotConfig != want {
			t.Errorf("its configuration is %s, want %s", gotConfig, want)
		}
		if n := uploads.Load(); n != 4 {
			t.Errorf("there were %d uploads, want one that was cut, two layers and a configuration", n)
		}
	}
}

func TestPushSignsInForWriting(t *testing.T) {
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		user, password, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/token" && user == "user" && password == "pass" && r.FormValue("scope") == "repository:app:push,pull":
			_, _ = io.WriteString(w, `{"token": "writer"}`)
		case r.Header.Get("Authorization") == "Bearer writer":
			registry.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	dir := t.TempDir()
	if _, _, err := pushFrom(t.Context(), t, dir, reg.Host+"/app"); !errors.Is(err, errdefs.ErrInvalid) || !strings.Contains(err.Error(), "docker login "+reg.Host) {
		t.Errorf("got %v", err)
	}
	t.Setenv("DOCKER_CONFIG", dir)
	if err := os.WriteFile(dir+"/config.json", []byte(`{"auths": {"`+reg.Host+`": {"username": "user", "password": "pass"}}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, _, err := pushFrom(t.Context(), t, dir, reg.Host+"/app"); err != nil {
		t.Error(err)
	}
}

func TestAnInterruptedPushMovesNoTag(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	reg := imagetest.NewRegistry(t, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if r.Method == http.MethodPatch {
			cancel()
		}
		registry.ServeHTTP(w, r)
	})
	ref := reg.Push("app", imagetest.Image(imagetest.Tar("old")))
	if _, _, err := pushFrom(ctx, t, t.TempDir(), ref); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantPull(t, image.New(t.TempDir()), ref, "old")
}
