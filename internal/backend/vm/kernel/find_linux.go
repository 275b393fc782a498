package kernel

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
)

const remedy errdefs.Text = "install one (on Debian, `apt install linux-image-cloud-amd64`), or name one with {Kernel}"

// Find returns the real path of the named kernel or, if none is named, of the best in /boot.
func Find(named string) (string, error) {
	if named == "" {
		return installed("/boot")
	}
	path, err := filepath.Abs(named)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err == nil {
		err = unix.Access(path, unix.R_OK)
	}
	if info, _ := os.Stat(path); err == nil && (info == nil || !info.Mode().IsRegular()) {
		err = errors.New("it is not a file")
	}
	if err != nil {
		return "", errdefs.Invalidf("cannot read the kernel %q: %v; give {Kernel} a vmlinux or vmlinuz file that you can read", named, err)
	}
	return path, nil
}

// installed prefers a kernel that is made for VMs, and then the newest.
func installed(dir string) (string, error) {
	paths, _ := filepath.Glob(dir + "/vmlinuz-*")
	if len(paths) == 0 {
		return "", errdefs.Unavailablef("%s has no kernel for the VM; %s", dir, remedy)
	}
	first := paths[0]
	paths = slices.DeleteFunc(paths, func(path string) bool { return unix.Access(path, unix.R_OK) != nil })
	if len(paths) == 0 {
		return "", errdefs.Unavailablef("this user may not read %s; have root give it mode 644, or name another kernel with {Kernel}", first)
	}
	rank := func(path string) []int {
		rank := make([]int, 5)
		if strings.Contains(filepath.Base(path), "-cloud-") {
			rank[0] = 1
		}
		_, _ = fmt.Sscanf(filepath.Base(path), "vmlinuz-%d.%d.%d-%d", &rank[1], &rank[2], &rank[3], &rank[4]) // as many as it has
		return rank
	}
	return filepath.EvalSymlinks(slices.MaxFunc(paths, func(a, b string) int { return slices.Compare(rank(a), rank(b)) }))
}

// ModuleFolders returns those that may hold a folder of modules for the kernel at path, best first.
// Only a boot folder vouches for what is beside it: any other might be in /tmp.
func ModuleFolders(path string) []string {
	if filepath.Base(filepath.Dir(path)) != "boot" {
		return []string{"/lib/modules"}
	}
	above := filepath.Dir(filepath.Dir(path))
	return []string{filepath.Join(above, "lib/modules"), filepath.Join(above, "usr/lib/modules"), "/lib/modules"}
}
