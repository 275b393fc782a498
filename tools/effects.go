package tools

import (
	"slices"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/protocol"
)

// reach is how far a tool's changes can go, if the policy lets them.
type reach int

const (
	anywhere    reach = iota // as far as code's. It is the zero value, so that a new tool is never understated
	filesOnly                // to the sandbox's files, and so to mounted folders
	sandboxOnly              // to nothing that outlasts the sandbox
)

// destructive reports whether the tool can change or delete the user's own files.
func (t *tool) destructive(p *sable.Policy) bool {
	return !t.readOnly && t.reach != sandboxOnly && slices.ContainsFunc(p.Mounts, func(m sable.Mount) bool {
		return m.Writable && (m.Guest != protocol.Workspace || p.Review == "")
	})
}

// openWorld reports whether the tool can reach another machine, now or after a change of rules.
func (t *tool) openWorld(p *sable.Policy) bool {
	return !t.readOnly && t.reach == anywhere && len(p.Network.AllowHosts)+len(p.Network.MaxHosts) > 0
}
