package native_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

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
