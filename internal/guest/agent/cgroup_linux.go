package agent

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// Cgroup is the guest's hold on the cgroup that the code runs in.
type Cgroup struct {
	Join []int // v1: the tasks file of each hierarchy
	Into int   // v2: the folder, or 0

	oom, pids, cpu, peak, failures, memory int // 0 if the counter does not exist
}

// OpenCounters opens those of the counters that exist.
func (c *Cgroup) OpenCounters(paths protocol.Counters) {
	open := func(path string) int {
		fd, _ := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		return max(fd, 0)
	}
	c.oom, c.pids, c.cpu, c.peak = open(paths.OOM), open(paths.Pids), open(paths.CPU), open(paths.Peak)
	c.failures, c.memory = open(paths.Failures), open(paths.Memory)
}

// Descriptors returns each field that holds one, or 0, so that they can be kept across an exec.
func (c *Cgroup) Descriptors() []*int {
	return []*int{&c.Into, &c.oom, &c.pids, &c.cpu, &c.peak, &c.failures, &c.memory}
}

// counts is a reading of the kernel's counters.
type counts struct {
	oomKills, refusedForks, peak int64
	cpu                          time.Duration
	watchdogKills                int64 // those of oomKills that were the guest's own
	// shortages is how often the cgroup's own limit left nothing to reclaim. Only v2 counts them.
	shortages       int64
	countsShortages bool
	// failures is how often memory was asked for at the limit. Only v1 counts them, and not on every kernel.
	failures int64
}

func (c *Cgroup) read() (n counts) {
	events := readCounter(c.oom)
	n.oomKills, _ = valueOf(events, "oom_kill")
	n.shortages, n.countsShortages = valueOf(events, "oom")
	n.refusedForks, _ = valueOf(readCounter(c.pids), "max")
	n.peak = number(readCounter(c.peak))
	n.failures = number(readCounter(c.failures))
	n.cpu = c.readCPU()
	return n
}

// reachedLimit reports whether the kills since an earlier reading can have come from the
// cgroup's own limit. The kernel counts them here too if it was the machine that ran out.
func (n counts) reachedLimit(since counts, limit int64) bool {
	if n.countsShortages {
		return n.shortages > since.shortages
	}
	if n.failures > 0 && n.failures == since.failures { // the peak is from before
		return false
	}
	return n.peak == 0 || protocol.NearLimit(n.peak, limit)
}

func (c *Cgroup) readCPU() time.Duration {
	text := readCounter(c.cpu)
	if micros, ok := valueOf(text, "usage_usec"); ok {
		return time.Duration(micros) * time.Microsecond
	}
	return time.Duration(number(text)) // v1 counts nanoseconds
}

// readMemory returns what the processes and the files in memory take, which only a kill can free.
func (c *Cgroup) readMemory() (bytes int64) {
	stat := readCounter(c.memory)
	for _, name := range []string{"anon", "rss", "shmem"} { // v2 has the first, and v1 the second
		n, _ := valueOf(stat, name)
		bytes += n
	}
	return bytes
}

func readCounter(fd int) []byte {
	if fd == 0 {
		return nil
	}
	return preadSmall(fd)
}
