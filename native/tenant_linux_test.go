package native_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sable/sable"
)

// shareOf returns the cgroup around the one that has a sandbox's CPU quota.
func shareOf(t *testing.T, box *sable.Sandbox) (share string) {
	t.Helper()
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "sable-"+box.ID() {
			if quota, _ := filepath.Glob(path + "/cpu.[cm]*"); len(quota) > 0 {
				share = filepath.Dir(path)
			}
		}
		return nil // others' cgroups come and go meanwhile
	})
	if share == "" || strings.HasSuffix(share, box.ID()+".scope") {
		t.Skip("this process's own cgroup has no cpu controller to hand on")
	}
	return share
}

func TestATenantsSandboxesShareOneCgroup(t *testing.T) {
	first, second, other := open(t, sable.Spec{Tenant: "a"}), open(t, sable.Spec{Tenant: "a"}), open(t, sable.Spec{Tenant: "b"})
	share, others := shareOf(t, first), shareOf(t, other)
	if shareOf(t, second) != share || others == share || filepath.Dir(others) != filepath.Dir(share) {
		t.Fatalf("one tenant has %s and %s, and the other %s", share, shareOf(t, second), others)
	}
	must(t, first.Close())
	shell(t, second, "true")
	must(t, second.Close())
	if _, err := os.Stat(share); err == nil {
		t.Errorf("%s outlived its last sandbox", share)
	}
}

// The kernel divides a disk's time equally among sibling cgroups, if its scheduler takes weights.
func TestTenantsAreSiblingsAtTheDisk(t *testing.T) {
	ioShare := func(tenant string) (share string) {
		box := open(t, sable.Spec{Tenant: tenant})
		cpu := shareOf(t, box)
		if _, err := os.Stat(cpu + "/cgroup.controllers"); err == nil {
			base, _, _ := strings.Cut(cpu, "/sable-tenant")
			offered, _ := os.ReadFile(base + "/cgroup.controllers")
			if !slices.Contains(strings.Fields(string(offered)), "io") {
				t.Skip("this process's own cgroup has no io controller to hand on")
			}
			_, err := os.Stat(cpu + "/io.stat")
			must(t, err)
			return cpu
		}
		if unix.Access("/sys/fs/cgroup/blkio", unix.W_OK) != nil {
			t.Skip("this process may make no blkio cgroup")
		}
		tasks, err := os.ReadFile(filepath.Join(cpu, "sable-"+box.ID(), "cgroup.procs"))
		must(t, err)
		guest := slices.DeleteFunc(strings.Fields(string(tasks)), func(pid string) bool { return pid == strconv.Itoa(os.Getpid()) })[0]
		membership, err := os.ReadFile("/proc/" + guest + "/cgroup")
		must(t, err)
		_, share, _ = strings.Cut(string(membership), ":blkio:")
		share, _, _ = strings.Cut(share, "\n")
		return share
	}
	first, second, other := ioShare("a"), ioShare("a"), ioShare("b")
	if first != second || first == other || filepath.Dir(first) != filepath.Dir(other) {
		t.Errorf("one tenant has %s and %s, and the other %s", first, second, other)
	}
}
