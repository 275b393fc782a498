package backend

import (
	"path"
	"slices"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
)

// Enclosure describes a writable root that is a container's own layer. Package sable is to fill the mounts in copied.
func (p *Plan) Enclosure(copied []mounts.Mount) *enclosemsg.Enclosure {
	e := &enclosemsg.Enclosure{}
	for _, name := range protocol.NetworkFiles {
		if !p.Mounted("/etc") && !p.Mounted("/etc/"+name) {
			e.Files = append(e.Files, name)
		}
	}
	owned := []string{protocol.Workspace, protocol.Home}
	var given []string
	for _, m := range copied {
		owned, given = append(owned, m.Guest), append(given, m.Guest)
	}
	for _, m := range p.Mounts { // the runtime makes the folders that lead to a mount, as its own root
		for dir := path.Dir(m.Guest); dir != "/"; dir = path.Dir(dir) {
			if slices.ContainsFunc(owned, func(top string) bool { return slashpath.Within(dir, top) }) {
				given = append(given, dir)
			}
		}
	}
	slices.Sort(given)
	e.Given = protocol.Texts(slices.Compact(given))
	return e
}

// PollPids has the guest hold the limit on processes for all the users of a writable root, and says so in Weakened.
func (i *Info) PollPids() {
	i.BackendConfig.LimitPids, i.BackendConfig.WatchPids, i.BackendConfig.GatePids = true, true, true
	i.Weaken("pids", "watchdog", "the kernel bounds each user, and their sum is polled, so a burst of forks can pass the limit", true)
}

// PollLayer has the guest hold the disk limit on a container's own layer and its shared memory, and says so in Weakened.
// backstop tells of what else bounds the layer, or is empty.
func (i *Info) PollLayer(plan *Plan, backstop string) {
	i.BackendConfig.PolledScratch = []string{"/"}
	if !plan.Mounted(protocol.SharedMemory) {
		i.BackendConfig.Scratch = []string{protocol.SharedMemory}
		i.BackendConfig.PolledScratch = append(i.BackendConfig.PolledScratch, protocol.SharedMemory)
	}
	i.Weaken("disk", "polling", "the size and the entries of the writable root are polled, so a fast writer can pass the limit before it is stopped"+backstop, false)
}
