package project

import (
	"runtime"
	"sync"

	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/base/statedir"
)

// Room is what a build may have of this machine, or of the cgroup that this process is in.
type Room struct {
	Memory, Disk          int64
	CPUs, Pids, OpenFiles int
}

// BuildRoom is measured once, so that all of a process's sandboxes get the same.
var BuildRoom = sync.OnceValue(func() Room {
	const mib, gib = 1 << 20, 1 << 30
	cpus := min(runtime.NumCPU(), runtime.GOMAXPROCS(0)) // which follows the cgroup's quota
	room := Room{Memory: 4 * gib, Disk: 20 * gib, CPUs: cpus, Pids: max(4096, 256*cpus), OpenFiles: int(min(mostOpenFiles(), 65536))}
	if total := cgroup.OwnMemory().Total; total > 0 {
		room.Memory = max(total/2, min(2*gib, total*3/4)) / (16 * mib) * (16 * mib)
	} else { // the sandbox runs in a VM, which has less than this machine
		room.CPUs = min(cpus, 4)
	}
	if home, err := statedir.Home(); err == nil {
		if space, err := statedir.SpaceOf(home); err == nil && space.Total > 0 {
			room.Disk = min(room.Disk, max(space.Free/2/gib, 1)*gib)
		}
	}
	return room
})
