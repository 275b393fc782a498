package image

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/image/owner"
)

// remember caches a step of the tenant's that was last used so long ago. With a name, it names an image of its layer too.
func remember(t *testing.T, s *Store, tenant string, layer []byte, age time.Duration, name string) {
	t.Helper()
	w, err := s.Begin(t.Context())
	ok(t, err)
	defer w.Close()
	w.Tenant = tenant
	id, err := w.AddLayer(t.Context(), bytes.NewReader(layer))
	ok(t, err)
	key, result := hashOf(tenant+id+name), build.Cached{Layers: []string{id}}
	if owner.IsCached(name) {
		result.Image = name
	}
	if name != "" {
		_, err = w.Name(t.Context(), name, rootConfig(id))
		ok(t, err)
	}
	ok(t, w.Remember(key, result))
	ok(t, os.Chtimes(s.path("steps", key), time.Time{}, time.Now().Add(-age)))
}

func wantUsage(t *testing.T, s *Store, tenant string, images, cache, steps int) {
	t.Helper()
	usages, err := s.Usages()
	var u Usage
	for _, each := range usages {
		if each.Owner == owner.ID(tenant) {
			u = each
		}
	}
	if err != nil || u.Images != int64(images) || u.Cache != int64(cache) || u.Steps != steps {
		t.Errorf("%q has %+v, %v; want %d, %d and %d steps", tenant, u, err, images, cache, steps)
	}
}

func TestATenantsBuildsAreCountedAndRemovedAlone(t *testing.T) {
	s, base, own, step := newStore(t), tarOf("usr/base"), tarOf("own=1"), tarOf("step="+strings.Repeat("x", 5000))
	mustImport(t, s, "base", base)
	for _, tenant := range []string{"acme", "other"} {
		remember(t, s, tenant, base, 0, owner.Image(tenant, "same"))
		remember(t, s, tenant, own, 0, owner.Image(tenant, "own"))
		remember(t, s, tenant, step, 0, "")
		wantUsage(t, s, tenant, len(own), len(step), 3)
	}
	wantUsage(t, s, "local", 0, 0, 0)
	for _, name := range []string{"same", "own"} {
		ok(t, s.Remove(t.Context(), owner.Image("acme", name)))
	}
	wantUsage(t, s, "acme", 0, len(own)+len(step), 3)
	ok(t, s.RemoveCache(t.Context(), owner.ID("acme")))
	wantUsage(t, s, "acme", 0, 0, 0)
	wantUsage(t, s, "other", len(own), len(step), 3)
	ok(t, s.RemoveCache(t.Context(), owner.ID("other")))
	wantStored(t, s, 3, 2, 2)
}

func TestATenantNamesOnlyItsOwnImages(t *testing.T) {
	s, layer := newStore(t), tarOf("usr/")
	mustImport(t, s, "base", layer)
	w, err := s.Begin(t.Context())
	ok(t, err)
	defer w.Close()
	w.Tenant = "acme"
	for _, name := range []string{"base", "new", owner.Image("other", "x"), owner.Cached("", "x"), "docker.io/" + owner.Image("acme", "x")} {
		_, err := w.Name(t.Context(), name, rootConfig(hashOf(string(layer))))
		wantError(t, err, errdefs.ErrInvalid, "a tenant cannot name")
	}
	wantStored(t, s, 1, 1, 1)
}

func TestTheCollectorRunsBesideABuild(t *testing.T) {
	s, base, cached, own := newStore(t), tarOf("usr/base"), tarOf("cached"), tarOf("own")
	mustImport(t, s, "base", base)
	remember(t, s, "", cached, 0, "")
	w, err := s.Begin(t.Context())
	ok(t, err)
	ref := acquire(t, s, "base")
	_, _, err = w.Parts(t.Context(), ref)
	ok(t, err)
	ref.Release()
	w.Recall(hashOf(hashOf(string(cached))))
	_, err = w.Within(1<<20).AddLayer(t.Context(), bytes.NewReader(own))
	ok(t, err)
	lowersOf(t, s, trueOwners{}, base, cached, own).Release()
	temp, err := w.TempFile()
	ok(t, err)
	ok(t, temp.Close())

	mustImport(t, s, "other", tarOf("usr/other"))
	lowersOf(t, s, trueOwners{}, tarOf("usr/other")).Release()
	ok(t, errors.Join(s.Remove(t.Context(), "other"), s.Remove(t.Context(), "base"), s.RemoveCache(t.Context(), owner.Operator)))
	ok(t, os.Remove(temp.Name()))
	wantStored(t, s, 0, 0, 3)
	wantLowers(t, s, 1)

	ok(t, w.held.Close()) // as if it were killed
	ok(t, s.Collect())
	wantStored(t, s, 0, 0, 0)
	wantLowers(t, s, 0)
}

func TestEachOwnersCacheIsBounded(t *testing.T) {
	defer func(steps int, bytes int64) { maxCachedSteps, maxCacheBytes = steps, bytes }(maxCachedSteps, maxCacheBytes)
	layer := func(i int) []byte { return tarOf(fmt.Sprint("usr/f=", i)) }
	size := len(layer(0))
	for _, lower := range []func(){func() { maxCachedSteps, maxCacheBytes = 2, 1<<30 }, func() { maxCachedSteps, maxCacheBytes = 100, int64(2*size) }} {
		lower()
		s := newStore(t)
		remember(t, s, "other", layer(0), 9*time.Hour, "")
		remember(t, s, "other", layer(1), stepLife+time.Hour, "")
		remember(t, s, "", layer(2), 3*time.Hour, owner.Cached("", "old"))
		remember(t, s, "", layer(3), 2*time.Hour, owner.Cached("", "new"))
		wantStored(t, s, 2, 2, 3)
		remember(t, s, "", layer(4), 0, "")
		wantUsage(t, s, "", 0, 2*size, 2)
		wantUsage(t, s, "other", 0, size, 1)
		wantStored(t, s, 1, 1, 3)
		_, err := s.Acquire(owner.Cached("", "old"))
		wantError(t, err, ErrNotFound, "build it again")
	}
}

func TestRemovingACachedImageForgetsItsSteps(t *testing.T) {
	s, name := newStore(t), owner.Cached("", "x")
	remember(t, s, "", tarOf("usr/a"), 0, "")
	remember(t, s, "", tarOf("usr/a"), 0, name)
	remember(t, s, "", tarOf("usr/b"), 0, "")
	ok(t, s.Remove(t.Context(), name))
	wantUsage(t, s, "", 0, len(tarOf("usr/b")), 1)
	wantStored(t, s, 0, 0, 1)
}
