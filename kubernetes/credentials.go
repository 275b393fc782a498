package kubernetes

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
)

// checkMounts keeps from the code the files that would give it the cluster. With
// a kubeconfig that it could write, it could also name a plugin for the host to run.
func (c *cluster) checkMounts(shown []mounts.Mount) error {
	secret := append([]string{c.rest.KeyFile, c.rest.BearerTokenFile}, c.files...)
	trusted := slices.Concat(c.pluginFiles(), []string{c.rest.CAFile}, c.missing) // no secret, but they decide what Sable runs and whom it believes
	for _, m := range shown {
		for _, file := range trusted {
			if m.Writable && shows(&m, file) {
				return errdefs.Invalidf("the code could write %s, which Sable relies on to sign in to the cluster; mount %s read-only, or keep that file elsewhere", file, m.Host)
			}
		}
		for _, file := range secret {
			if shows(&m, file) {
				return errdefs.Invalidf("%s would show the code %s, with which Sable signs in to the cluster; move it, or name it with {Hide}", m.Host, file)
			}
		}
	}
	return nil
}

// pluginFiles returns the credential plugin, and those of its arguments that are files, such as an interpreter's script.
func (c *cluster) pluginFiles() (files []string) {
	plugin := c.rest.ExecProvider
	if plugin == nil {
		return nil
	}
	program, _ := exec.LookPath(plugin.Command) // one that is missing fails when it is run
	for _, name := range append([]string{program}, plugin.Args...) {
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
			file, _ := filepath.Abs(name)
			files = append(files, file)
		}
	}
	return files
}

// shows reports whether a mount has a file, or the link by which it is named, and does not hide it.
func shows(m *mounts.Mount, file string) bool {
	return file != "" && slices.ContainsFunc([]string{resolved(file), filepath.Join(resolved(filepath.Dir(file)), filepath.Base(file))}, func(path string) bool {
		rel, err := filepath.Rel(m.Host, path)
		return err == nil && filepath.IsLocal(rel) && !m.Hides(filepath.ToSlash(rel))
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
