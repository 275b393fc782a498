package guest

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/wire"
)

// usage sums over processes, since not every back end gives the code a cgroup.
func (m *monitor) usage() wire.Usage {
	u := wire.Usage{Memory: m.disk.inMemory(), Disk: m.disk.used()}
	var reaped unix.Rusage
	if unix.Getrusage(unix.RUSAGE_CHILDREN, &reaped) == nil {
		u.CPU = time.Duration(reaped.Utime.Nano() + reaped.Stime.Nano())
	}
	for _, info := range m.procs.list() {
		private, _ := footprint(info)
		u.CPU, u.Memory = u.CPU+info.cpu, u.Memory+private
	}
	return u
}

// used returns the bytes in the scratch space.
func (w *diskWatch) used() (total int64) {
	for _, fd := range w.scratch {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil {
			total += int64(fs.Blocks-fs.Bfree) * fs.Bsize
		}
	}
	if w.uncappedSet != nil {
		total += w.uncappedSet.Measure().Size(w.uncapped)
	}
	return total
}
