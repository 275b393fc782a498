package project

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/host/mounts"
)

func openCache(t *testing.T, project, tenant string) *Cache {
	t.Helper()
	c, err := OpenCache(t.Context(), mounts.Mount{Request: mounts.Request{Host: project}}, tenant, "host")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Release)
	return c
}

func fill(t *testing.T, c *Cache, size int) string {
	t.Helper()
	name := filepath.Join(c.Mount.Host, "file")
	if err := os.WriteFile(name, make([]byte, size), 0o600); err != nil {
		t.Fatal(err)
	}
	c.measure()
	return name
}

func TestACacheLastsForOneProjectAndTenant(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	first := openCache(t, "/a", "x")
	file := fill(t, first, 1)
	if err := RemoveCaches("/a"); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("removing one in use: %v", err)
	}
	first.Release()
	for _, c := range []*Cache{openCache(t, "/a", "x"), openCache(t, "/a", "y"), openCache(t, "/b", "x")} {
		if got := exists(c.Mount.Host + "/file"); got != (c.info.Project == "/a" && c.info.Tenant == "x") {
			t.Errorf("%+v has the file: %t", c.info, got)
		}
		c.Release()
	}
	if err := RemoveCaches("/a"); err != nil || exists(file) {
		t.Errorf("removing: %v", err)
	}
	if left, _ := Caches(); len(left) != 1 || left[0].Project != "/b" {
		t.Errorf("got %+v", left)
	}
}

func TestCachesAreBounded(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	defer func(was int64) { maxCacheBytes = was }(maxCacheBytes)
	maxCacheBytes = 250_000
	outside := t.TempDir()
	files := map[string]string{"outside": filepath.Join(outside, "file")}
	if err := os.WriteFile(files["outside"], make([]byte, 300_000), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, use := range []struct {
		name string
		size int
		age  time.Duration
	}{{"stale", 1, maxCacheAge + time.Hour}, {"oldest", 100_000, 3 * time.Hour}, {"older", 100_000, 2 * time.Hour}, {"huge", 300_000, 0}, {"newest", 100_000, 0}} {
		c := openCache(t, "/"+use.name, "")
		if err := os.Symlink(outside, c.Mount.Host+"/link"); err != nil {
			t.Fatal(err)
		}
		files[use.name] = fill(t, c, use.size)
		c.Release()
		_ = os.Chtimes(filepath.Join(c.dir, lockName), time.Time{}, time.Now().Add(-use.age)) // the huge one is gone
	}
	for name, file := range files {
		if want := name == "older" || name == "newest" || name == "outside"; exists(file) != want {
			t.Errorf("%s is kept: %t", name, !want)
		}
	}
}
