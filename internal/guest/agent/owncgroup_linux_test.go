package agent

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/sable/sable/internal/protocol"
)

func TestReadCgroup(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  protocol.Cgroup
	}{
		"none": {},
		"v2": {
			map[string]string{"cgroup.controllers": "", "memory.max": "4096", "memory.swap.max": "0", "pids.max": "40", "cpu.max": "50000 100000"},
			protocol.Cgroup{Memory: 4096, NoSwap: true, Pids: 40, CPUQuota: 50000, CPUPeriod: 100000},
		},
		"v2 with no cpu controller, and swap allowed": {
			map[string]string{"cgroup.controllers": "", "memory.max": "4096", "memory.swap.max": "max", "pids.max": "max"},
			protocol.Cgroup{Memory: 4096, Pids: protocol.Unlimited},
		},
		"v2 that does not count swap": {map[string]string{"cgroup.controllers": "", "memory.max": "4096"}, protocol.Cgroup{Memory: 4096}},
		"v1": {
			map[string]string{"memory/memory.limit_in_bytes": "4096", "memory/memory.memsw.limit_in_bytes": "4096", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
			protocol.Cgroup{Memory: 4096, NoSwap: true, CPUQuota: protocol.Unlimited, CPUPeriod: 100000},
		},
		"v1 with no limit": {map[string]string{"memory/memory.limit_in_bytes": "9223372036854771712"}, protocol.Cgroup{Memory: protocol.Unlimited}},
	} {
		dir := t.TempDir() + "/"
		for file, content := range c.files {
			if err := errors.Join(os.MkdirAll(filepath.Dir(dir+file), 0o700), os.WriteFile(dir+file, []byte(content+"\n"), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		if got := readCgroup(dir); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
