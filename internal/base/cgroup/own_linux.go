package cgroup

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sable/sable/internal/base/slashpath"
)

var mountTable = sync.OnceValue(func() string { return read("/proc/self/mountinfo") })

// ownCgroups returns this process's folder for each v1 controller, and for v2 under "".
func ownCgroups() map[string]string { return locate(read("/proc/self/cgroup"), mountTable()) }

func locate(membership, mountinfo string) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	folders := map[string]string{}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, fs := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(fs) < 3 || fs[0] != "cgroup" && fs[0] != "cgroup2" {
			continue
		}
		controllers := []string{""}
		if fs[0] == "cgroup" {
			controllers = strings.Split(fs[2], ",")
		}
		// In a container, the mount may show only a part of the hierarchy.
		root, point := mount[3], mount[4]
		for _, controller := range controllers {
			if path, ok := paths[controller]; ok && slashpath.Within(path, root) && !slices.Contains(strings.Split(path, "/"), "..") {
				folders[controller] = filepath.Join(point, path[len(root):])
			}
		}
	}
	return folders
}
