package cgroup

import (
	"os"
	"path/filepath"
	"testing"
)

func TestMemoryGoesByEveryAncestor(t *testing.T) {
	machine := Memory{Total: 10_000, Available: 9_000}
	for name, c := range map[string]struct {
		files map[string]string
		want  Memory
	}{
		"no limit": {map[string]string{"a/b/memory.max": "max", "a/memory.limit_in_bytes": "9223372036854771712"}, machine},
		"v2, where the cache is not in use": {map[string]string{
			"a/b/memory.max": "max", "a/memory.max": "1000", "a/memory.current": "900", "a/memory.stat": "active_file 300\ninactive_file 200\nslab_reclaimable 100",
		}, Memory{1000, 700}},
		"v2, a soft limit": {map[string]string{"a/b/memory.high": "500", "a/b/memory.current": "100"}, Memory{500, 400}},
		"v1, where siblings have filled a larger parent": {map[string]string{
			"a/b/memory.limit_in_bytes": "1000", "a/memory.limit_in_bytes": "2000", "a/memory.stat": "total_rss 1500\ntotal_shmem 400\ntotal_cache 490",
		}, Memory{1000, 100}},
		"v1, a limit that is out of sight": {map[string]string{"a/memory.stat": "hierarchical_memory_limit 800\ntotal_rss 50"}, Memory{800, 750}},
	} {
		root := t.TempDir()
		c.files["a/cgroup.procs"], c.files["a/b/cgroup.procs"] = "", ""
		if err := os.MkdirAll(root+"/a/b", 0o755); err != nil {
			t.Fatal(err)
		}
		for path, text := range c.files {
			if err := os.WriteFile(filepath.Join(root, path), []byte(text+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if got := machine.within(root + "/a/b"); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
