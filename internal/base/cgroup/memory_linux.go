package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// figures reads a file whose lines each have a name and then a number.
func figures(path string) map[string]int64 {
	all := map[string]int64{}
	for line := range strings.Lines(read(path)) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			all[fields[0]], _ = strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return all
}

// number reads a file that holds one. ok is false for "max", and for a missing file.
func number(path string) (n int64, ok bool) {
	n, err := strconv.ParseInt(read(path), 10, 64)
	return n, err == nil
}

// unreclaimable is the memory of a cgroup and its descendants that only a kill
// can free: the processes' own, and files in tmpfs. v2 also tells how much of
// the kernel's memory is like that, and v1 does not.
func unreclaimable(dir string) int64 {
	stat := figures(dir + "/memory.stat")
	if current, v2 := number(dir + "/memory.current"); v2 {
		return max(current-stat["active_file"]-stat["inactive_file"]-stat["slab_reclaimable"], 0)
	}
	return stat["total_rss"] + stat["total_shmem"]
}

// charged is unreclaimable with all of the kernel's memory on v1, so that a
// cgroup which fills pipes or page tables is not taken for a small one.
func charged(dir string) int64 {
	kernel, _ := number(dir + "/memory.kmem.usage_in_bytes")
	return unreclaimable(dir) + kernel
}

// MachineMemory is the machine's, whatever cgroup this process is in.
func MachineMemory() int64 { return figures("/proc/meminfo")["MemTotal:"] << 10 }

// OwnMemory goes by the machine and by every cgroup around this process.
func OwnMemory() Memory {
	machine, own := figures("/proc/meminfo"), ownCgroups()
	m := Memory{Total: machine["MemTotal:"] << 10, Available: machine["MemAvailable:"] << 10}
	if own["memory"] != "" {
		return m.within(own["memory"])
	}
	return m.within(own[""])
}

// within narrows m by the limits of a cgroup and of its ancestors.
func (m Memory) within(dir string) Memory {
	machine := m.Total
	for ; dir != "" && exists(dir+"/cgroup.procs"); dir = filepath.Dir(dir) {
		limits := []int64{machine}
		// Above memory.high a process is not killed, but all but stops.
		for _, name := range []string{"memory.max", "memory.high", "memory.limit_in_bytes"} {
			if limit, ok := number(filepath.Join(dir, name)); ok {
				limits = append(limits, limit)
			}
		}
		// A container sees only the end of the hierarchy. v1 still tells it the lowest limit above.
		if !exists(filepath.Dir(dir) + "/cgroup.procs") {
			if limit, ok := figures(dir + "/memory.stat")["hierarchical_memory_limit"]; ok {
				limits = append(limits, limit)
			}
		}
		if limit := slices.Min(limits); limit < machine {
			m.Total, m.Available = min(m.Total, limit), min(m.Available, max(limit-unreclaimable(dir), 0))
		}
	}
	return m
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
