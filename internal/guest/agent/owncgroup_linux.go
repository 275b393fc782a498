package agent

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// OwnCgroup reads the cgroup that a container runtime shows to the guest.
func OwnCgroup() protocol.Cgroup {
	cgroup := readCgroup("/sys/fs/cgroup/")
	var machine unix.Sysinfo_t
	if unix.Sysinfo(&machine) == nil && machine.Totalswap == 0 {
		cgroup.NoSwap = true
	}
	return cgroup
}

// readCgroup reads cgroup v2 at dir, or else the v1 hierarchies beneath it.
func readCgroup(dir string) (c protocol.Cgroup) {
	exists := func(file string) bool { return unix.Access(dir+file, unix.F_OK) == nil }
	if exists("cgroup.controllers") {
		c.Memory, c.Pids = limitIn(dir+"memory.max", 0), limitIn(dir+"pids.max", 0)
		c.CPUQuota, c.CPUPeriod = limitIn(dir+"cpu.max", 0), limitIn(dir+"cpu.max", 1)
		c.NoSwap = exists("memory.swap.max") && limitIn(dir+"memory.swap.max", 0) == 0
		if exists("memory.events") {
			c.Counters = protocol.Counters{OOM: dir + "memory.events", Pids: dir + "pids.events", CPU: dir + "cpu.stat", Peak: dir + "memory.peak"}
		}
		return c
	}
	c.Memory, c.Pids = limitIn(dir+"memory/memory.limit_in_bytes", 0), limitIn(dir+"pids/pids.max", 0)
	c.CPUQuota, c.CPUPeriod = limitIn(dir+"cpu/cpu.cfs_quota_us", 0), limitIn(dir+"cpu/cpu.cfs_period_us", 0)
	c.NoSwap = c.Memory != 0 && limitIn(dir+"memory/memory.memsw.limit_in_bytes", 0) == c.Memory
	if exists("memory/memory.oom_control") {
		c.Counters = protocol.Counters{
			OOM: dir + "memory/memory.oom_control", Pids: dir + "pids/pids.events",
			CPU: dir + "cpuacct/cpuacct.usage", Peak: dir + "memory/memory.max_usage_in_bytes",
		}
		if c.NoSwap {
			c.Counters.Failures = dir + "memory/memory.memsw.failcnt"
		}
	}
	return c
}

// limitIn returns a field of a cgroup's file, or 0 if there is none. The kernel
// spells the lack of a limit as max, as -1, or as a number near the largest.
func limitIn(file string, field int) int64 {
	text, _ := os.ReadFile(file)
	fields := strings.Fields(string(text))
	if field >= len(fields) {
		return 0
	}
	n, err := strconv.ParseInt(fields[field], 10, 64)
	if err != nil || n < 0 || n > 1<<60 {
		return protocol.Unlimited
	}
	return n
}
