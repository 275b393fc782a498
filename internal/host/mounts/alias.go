package mounts

import (
	"slices"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

// essential are the guest's folders that an alias may lie in, but must not replace.
var essential = []string{protocol.Home, "/tmp", "/var/tmp", "/run", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/local/lib"}

// alias returns the workspace's host path, or "" if the sandbox has no room for the folder there.
func (m *Mount) alias(all []Mount) string {
	host := m.Host
	if m.Guest != protocol.Workspace || !m.Dir || host[0] != '/' {
		return ""
	}
	holds := func(dir string) bool { return slashpath.Within(host, dir) }
	covers := func(dir string) bool { return slashpath.Within(dir, host) }
	if holds(protocol.Workspace) || slices.ContainsFunc(reserved, holds) || slices.ContainsFunc(essential, covers) {
		return ""
	}
	for _, other := range all {
		// Mounts at their own host paths nest as they do on the host. Any other has no mount point to offer.
		if other.Guest == host || other.Guest != other.Host && (holds(other.Guest) || covers(other.Guest)) {
			return ""
		}
	}
	return host
}
