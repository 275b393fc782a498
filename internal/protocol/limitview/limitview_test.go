package limitview

import (
	"strings"
	"testing"
	"time"
)

func TestAPartOfAProcessorCountsAsOne(t *testing.T) {
	size := Size{Memory: 1 << 30, CPUs: 2.5}
	for got, want := range map[string]string{
		size.Online(): "0-2\n", size.CgroupLimits()["cpu.max"]: "250000 100000\n",
		size.CPUInfo("processor\t: 0\nflags\t\t: fpu\ncpu cores\t: 64"): "processor\t: 2\nflags\t\t: fpu\ncpu cores\t: 3\n\n",
		size.Stat(Use{CPU: 3 * time.Second, Idle: 6 * time.Second}, 7):  "cpu2 100 0 0 200 0 0 0 0 0 0\nintr 0\nctxt 0\nbtime 7\n",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}

func TestMeminfoKeepsItsLength(t *testing.T) {
	for _, memory := range []int64{16 << 20, 1 << 40} {
		size := Size{Memory: memory}
		if empty, full := size.Meminfo(Use{}), size.Meminfo(Use{Memory: 2 * memory}); len(empty) != len(full) || empty == full {
			t.Errorf("unused:\n%sfull:\n%s", empty, full)
		}
	}
}
