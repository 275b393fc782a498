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

// inheritRules keeps a second mount from being a way to what a link or git's config hides or holds in the folder around it.
// Only mounts that overlap pay for the search.
func inheritRules(all []Mount) {
	for i := range all {
		outer := &all[i]
		var found *Hidden
		for j := range all {
			inner := &all[j]
			if i == j || !inner.Dir || inner.Host == outer.Host || !inside(inner.Host, outer.Host) {
				continue
			}
			if found == nil {
				found = outer.Hidden()
				defer found.Close()
			}
			hidden, held := found.policy.Beneath(string(outer.beneath([]string{inner.Host})[0]))
			inner.Rules.Hidden, inner.Rules.Held = append(inner.Rules.Hidden, hidden...), append(inner.Rules.Held, held...)
		}
	}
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
