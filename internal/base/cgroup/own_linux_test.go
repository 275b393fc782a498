package cgroup

import "testing"

func TestLocate(t *testing.T) {
	const v1 = "30 25 0:26 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n" +
		"31 25 0:27 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
	const v2 = "29 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	for _, c := range [][4]string{
		{"3:cpu,cpuacct:/a\n", v1, "cpuacct", "/sys/fs/cgroup/cpu,cpuacct/a"},
		{"4:memory:/docker/abc/job\n", v1, "memory", "/sys/fs/cgroup/memory/job"},
		{"4:memory:/docker/abcdef\n", v1, "memory", ""},
		{"0::/user.slice/a:b.scope\n", v2, "", "/sys/fs/cgroup/user.slice/a:b.scope"},
		{"0::/../outside\n", v2, "", ""},
		{"0::/\n", v1, "", ""},
	} {
		if got := locate(c[0], c[1])[c[2]]; got != c[3] {
			t.Errorf("%q: got %q, want %q", c[0], got, c[3])
		}
	}
}
