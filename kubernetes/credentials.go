package kubernetes

import (
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/mounts"
)

// checkMounts keeps from the code the files that would give it the cluster. With
// a kubeconfig that it could write, it could also name a plugin for the host to run.
func (c *cluster) checkMounts(shown []mounts.Mount) error {
	for _, m := range shown {
		for _, file := range c.Trusted {
			if m.Writable && shows(&m, file) {
				return fault.Invalidf("the code could write %s, which Sable relies on to sign in to the cluster; mount %s read-only, or keep that file elsewhere", file, m.Host)
			}
		}
		for _, file := range c.Files {
			if shows(&m, file) {
				return fault.Invalidf("%s would show the code %s, with which Sable signs in to the cluster; move it, or name it with --hide", m.Host, file)
			}
		}
	}
	return nil
}

// shows reports whether a mount has a file, or the link by which it is named, and does not hide it.
func shows(m *mounts.Mount, file string) bool {
	return slices.ContainsFunc([]string{resolved(file), filepath.Join(resolved(filepath.Dir(file)), filepath.Base(file))}, func(path string) bool {
		rel, err := filepath.Rel(m.Host, path)
		return err == nil && filepath.IsLocal(rel) &&
			!slices.ContainsFunc(m.Masks, func(mask mounts.Mask) bool { return mask.Hide && mounts.Within(filepath.ToSlash(rel), mask.Path) })
	})
}

// resolved follows the links in as much of a path as exists.
func resolved(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	} else if dir := filepath.Dir(path); dir != path {
		return filepath.Join(resolved(dir), filepath.Base(path))
	}
	return path
}
