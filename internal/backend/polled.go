package backend

import (
	"slices"

	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// PollMounts has the guest watch the growth of those bound mounts that are
// writable or among Copies, since no file system caps them, and says so in Weakened.
func (i *Info) PollMounts(bound []mounts.Mount) {
	for _, m := range bound {
		if m.Writable || slices.ContainsFunc(i.Copies, func(c mounts.Mount) bool { return c.Guest == m.Guest }) {
			i.BackendConfig.PolledMounts = append(i.BackendConfig.PolledMounts, protocol.Text(m.Guest))
		}
	}
	if len(i.BackendConfig.PolledMounts) > 0 {
		i.Weaken("disk", "polling", "the growth of a writable host folder is polled, so a fast writer can pass the limit before it is stopped", false)
	}
}
