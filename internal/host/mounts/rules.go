package mounts

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// rules turns what holds for all mounts into the policy of this one.
func (m *Mount) rules(all Policy) policy.Config {
	cwd, _ := resolve(".")
	config := policy.Config{Host: protocol.Text(m.Host), Guest: protocol.Text(m.Guest), Cwd: protocol.Text(cwd), Hide: protocol.Texts(all.Hide), Redact: all.Redact}
	config.Hidden = m.beneath(resolveAll([]string{all.State, "/proc", "/sys", "/dev"}))
	if m.Writable {
		protected := resolveAll(all.Protect)
		for _, p := range all.Protect {
			protected = append(protected, slices.Sorted(maps.Keys(linksOn(p)))...)
		}
		config.ReadOnly = m.beneath(protected)
	}
	return config
}

// beneath returns those of the host paths that lie in the mount, relative to it.
func (m *Mount) beneath(hostPaths []string) (rels []protocol.Text) {
	for _, p := range hostPaths {
		if rel, err := filepath.Rel(m.Host, p); err == nil && p != m.Host && inside(p, m.Host) {
			rels = append(rels, protocol.Text(filepath.ToSlash(rel)))
		}
	}
	return rels
}

// inGitDirectory reports whether a host path lies beneath a .git, which its own policy would never see.
func inGitDirectory(host string) bool {
	return slices.ContainsFunc(strings.Split(filepath.ToSlash(filepath.Dir(host)), "/"), policy.IsDotGit)
}

// MayHide reports whether the folder could hold, now or later, an entry that the code must not see as it is.
func (m *Mount) MayHide() bool {
	return m.Dir && (len(m.Rules.Hide) > 0 || m.Rules.Redact || len(m.Rules.Hidden) > 0)
}

// HoldsEndpoints reports whether a folder may hold a socket or a pipe, which a bind would let the code use. It walks the folder.
func (m *Mount) HoldsEndpoints() bool {
	return filepath.WalkDir(m.Host, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type()&(fs.ModeSocket|fs.ModeNamedPipe) != 0 {
			return fs.ErrPermission
		}
		return err
	}) != nil
}
