package sable

import (
	"path"
	"path/filepath"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

// Callers always speak of /workspace and /home/user. On a back end with no file
// system of its own, the code knows those folders by other paths.

// absolute takes a relative path to be in the workspace. It keeps "..", whose
// meaning depends on links that only the guest may follow.
func absolute(file string) string {
	if path.IsAbs(file) {
		return file
	}
	return strings.TrimSuffix(protocol.Workspace+"/"+file, "/")
}

func (s *Sandbox) toGuest(file string) string {
	return rebase(absolute(file), protocol.Workspace, s.info.Workspace, protocol.Home, s.info.Home)
}

func (s *Sandbox) fromGuest(file string) string {
	return rebase(file, s.info.Workspace, protocol.Workspace, s.info.Home, protocol.Home)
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
