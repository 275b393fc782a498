package wall

import (
	"slices"

	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wire"
)

// PollMounts has the guest watch the growth of those bound mounts that are
// writable or among Copies, since no file system caps them, and says so in Weakened.
func (i *Info) PollMounts(bound []mounts.Mount) {
	for _, m := range bound {
		if m.Writable || slices.ContainsFunc(i.Copies, func(c mounts.Mount) bool { return c.Guest == m.Guest }) {
			i.Duties.PolledMounts = append(i.Duties.PolledMounts, wire.Text(m.Guest))
		}
	}
	if len(i.Duties.PolledMounts) > 0 {
		i.Weaken("disk", "polling", "the growth of a writable host folder is polled, so a fast writer can pass the limit before it is stopped", false)
	}
}
