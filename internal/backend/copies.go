package backend

import (
	"slices"

	"github.com/sable/sable/internal/host/mounts"
)

// Copy has package sable copy mounts in and back, and says in Weakened what a
// copy cannot do. For each, the back end provides an empty folder or file that
// the code's user owns, at its guest path and apart from the scratch space.
func (i *Info) Copy(copies []mounts.Mount) {
	i.Copies = copies
	if slices.ContainsFunc(copies, func(m mounts.Mount) bool { return !m.Writable || len(m.Masks) > 0 }) {
		i.Weaken("read_only", "copy",
			"the code can change its copy of what is read-only, protected or hidden, but no such change reaches the host and no hidden content reaches the sandbox", true)
	}
}
