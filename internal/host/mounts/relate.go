package mounts

import (
	"os"
	"path"
	"strings"
)

// Overlap reports whether one of two host paths, which need not exist, is or holds the other.
func Overlap(a, b string) bool {
	both := resolveAll([]string{a, b})
	return len(both) == 2 && (inside(both[0], both[1]) || inside(both[1], both[0]))
}

// PointsOutward reports whether a link may lead out of root once it is followed
// on the host. A ".." after a name counts as outward, since that name may be a link.
func PointsOutward(root, link, target string) bool {
	named := false
	for part := range strings.SplitSeq(target, "/") {
		if part == ".." && named {
			return true
		}
		named = named || part != ".." && part != "." && part != ""
	}
	// The root has another name on the host, so a link must not pass through its parent.
	rel := path.Join(strings.TrimPrefix(strings.TrimPrefix(path.Dir(link), root), "/"), target)
	return path.IsAbs(target) || rel == ".." || strings.HasPrefix(rel, "../")
}

var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// HasSubmounts reports whether anything may be mounted beneath dir.
func HasSubmounts(dir string) bool {
	table, err := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 1 && strings.HasPrefix(mountEscapes.Replace(fields[1]), strings.TrimSuffix(dir, "/")+"/") {
			return true
		}
	}
	return err != nil
}
