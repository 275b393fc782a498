package sable

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// Callers always speak of /workspace and /home/user. On a back end with no file
// system of its own, the code knows those folders by other paths.

// absolute takes a relative path to be in the working directory. It keeps "..", whose
// meaning depends on links that only the guest may follow.
func (s *Sandbox) absolute(file string) string {
	if path.IsAbs(file) {
		return file
	}
	return beneath(s.WorkDir(), file)
}

func beneath(dir, rel string) string {
	if rel == "" || rel == "." {
		return dir
	}
	return strings.TrimSuffix(dir, "/") + "/" + strings.TrimSuffix(rel, "/")
}

func (s *Sandbox) toGuest(file string) string {
	return rebase(s.unaliased(s.absolute(file)), protocol.Workspace, s.info.Workspace, protocol.Home, s.info.Home)
}

func (s *Sandbox) fromGuest(file string) string {
	return s.unaliased(rebase(file, s.info.Workspace, protocol.Workspace, s.info.Home, protocol.Home))
}

// shownAlias returns the workspace's host path if the back end shows the folder there too, or else "".
func (s *Sandbox) shownAlias() string { return string(s.info.BackendConfig.Alias) }

// unaliased spells a path beneath the alias with /workspace, unless another mount lies there.
func (s *Sandbox) unaliased(file string) string {
	alias := s.plan.Alias()
	covers := func(m mounts.Mount) bool { return slashpath.Within(m.Guest, alias) && slashpath.Within(file, m.Guest) }
	if alias == "" || slices.ContainsFunc(s.plan.Mounts, covers) {
		return file
	}
	return rebase(file, alias, protocol.Workspace)
}

// workRoot is the default working directory, as the code knows it.
func (s *Sandbox) workRoot() string {
	if s.spec.Project == "" {
		return cmp.Or(s.imageWorkDir(), s.info.Workspace)
	}
	return cmp.Or(s.shownAlias(), s.info.Workspace)
}

// workDir is toGuest for a call's working directory. It keeps the alias, since tools record the path that they run in.
func (s *Sandbox) workDir(dir string) string {
	switch alias := s.shownAlias(); {
	case !path.IsAbs(dir):
		return beneath(s.workRoot(), dir)
	case alias != "" && slashpath.Within(dir, alias):
		return dir
	}
	return s.toGuest(dir)
}

// scriptPath is toGuest for a script that runs in place, which must find itself beneath the working directory.
func (s *Sandbox) scriptPath(file string) string {
	if s.spec.Project == "" {
		return s.toGuest(file)
	}
	return rebase(s.toGuest(file), s.info.Workspace, s.workRoot())
}

// rebase takes pairs of folders, and moves file from the first that holds it to its partner.
func rebase(file string, pairs ...string) string {
	for ; len(pairs) > 0; pairs = pairs[2:] {
		if slashpath.Within(file, pairs[0]) {
			return pairs[1] + file[len(pairs[0]):]
		}
	}
	return file
}

// mounted returns the path that a host file has in the sandbox, or "". It
// follows links only until the path enters a mount: any beyond that point may
// be a sandbox's work, and is left for the guest to follow.
func (s *Sandbox) mounted(hostFile string) string {
	abs, err := filepath.Abs(hostFile)
	if err != nil {
		return ""
	}
	parts := strings.Split(filepath.ToSlash(abs), "/")
	for n := 2; n <= len(parts); n++ {
		prefix, err := filepath.EvalSymlinks(filepath.FromSlash(strings.Join(parts[:n], "/")))
		if err != nil {
			return ""
		}
		for _, m := range s.plan.Mounts {
			if prefix, host := filepath.ToSlash(prefix), filepath.ToSlash(m.Host); slashpath.Within(prefix, host) {
				return path.Join(m.Guest, prefix[len(host):], path.Join(parts[n:]...))
			}
		}
	}
	return ""
}

// mountOf returns the innermost mount that holds a file which the code has named, or nil, and the path in it.
func (s *Sandbox) mountOf(file string) (found *mounts.Mount, rel string) {
	file = s.fromGuest(path.Clean(file))
	for i, m := range s.plan.Mounts {
		if slashpath.Within(file, m.Guest) && (found == nil || len(m.Guest) > len(found.Guest)) {
			found, rel = &s.plan.Mounts[i], cmp.Or(strings.TrimPrefix(file[len(m.Guest):], "/"), ".")
		}
	}
	return found, rel
}
