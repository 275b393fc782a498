package backend

import (
	"slices"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// Copy has package sable copy mounts in and back, and says in Weakened what a
// copy cannot do. For each, the back end provides an empty folder or file that
// the code's user owns, at its guest path and apart from the scratch space.
func (i *Info) Copy(copies []mounts.Mount) {
	i.Copies = copies
	if slices.ContainsFunc(copies, func(m mounts.Mount) bool { return !m.Writable || len(m.Rules.ReadOnly) > 0 }) {
		i.Weaken("read_only", "copy",
			"the code can change its copy of what is read-only, but no such change reaches the host", true)
	}
}

// Alias returns the workspace's second guest path, or "".
func (p *Plan) Alias() string {
	for _, m := range p.Mounts {
		if m.Alias != "" {
			return m.Alias
		}
	}
	return ""
}

// Places returns the paths at which the code is to find a mount: its own and, if it is or lies in the workspace, the same from the Alias.
func (p *Plan) Places(guest string) []string {
	if alias := p.Alias(); alias != "" && slashpath.Within(guest, protocol.Workspace) {
		if second := alias + guest[len(protocol.Workspace):]; !p.Mounted(second) {
			return []string{guest, second}
		}
	}
	return []string{guest}
}
