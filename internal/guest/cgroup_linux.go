package guest

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/wire"
)

// Cgroup is the guest's hold on the cgroup that the code runs in.
type Cgroup struct {
	Join []int // v1: the tasks file of each hierarchy
	Into int   // v2: the folder, or 0

	oom, pids, cpu, peak int // 0 if the counter does not exist
}

// OpenCounters opens those of the counters that exist.
func (c *Cgroup) OpenCounters(paths wire.Counters) {
	open := func(path string) int {
		fd, _ := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		return max(fd, 0)
	}
	c.oom, c.pids, c.cpu, c.peak = open(paths.OOM), open(paths.Pids), open(paths.CPU), open(paths.Peak)
}

// Descriptors returns each field that holds one, or 0, so that they can be kept across an exec.
func (c *Cgroup) Descriptors() []*int { return []*int{&c.Into, &c.oom, &c.pids, &c.cpu, &c.peak} }

// counts is a reading of the kernel's counters.
type counts struct {
	oomKills, refusedForks, peak int64
	cpu                          time.Duration
}

func (c *Cgroup) read() (n counts) {
	n.oomKills, _ = valueOf(readCounter(c.oom), "oom_kill")
	n.refusedForks, _ = valueOf(readCounter(c.pids), "max")
	n.peak = number(readCounter(c.peak))
	n.cpu = c.readCPU()
	return n
}

func (c *Cgroup) readCPU() time.Duration {
	text := readCounter(c.cpu)
	if micros, ok := valueOf(text, "usage_usec"); ok {
		return time.Duration(micros) * time.Microsecond
	}
	return time.Duration(number(text)) // v1 counts nanoseconds
}

func readCounter(fd int) []byte {
	if fd == 0 {
		return nil
	}
	return preadSmall(fd)
}
