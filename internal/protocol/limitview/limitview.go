// Package limitview writes a sandbox's limits as the files from which programs learn the size of their machine.
//
// They are plain files and not the kernel's. So they are the same whatever holds the
// limits, they tell nothing of other sandboxes, and changing one would change no limit.
package limitview

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Folder, in the guest's runtime folder, holds the files. Each has the path there that it is shown at.
const Folder = "limits"

// Where they are shown.
const (
	Meminfo = "/proc/meminfo"
	Cgroup  = "/sys/fs/cgroup"
	Online  = "/sys/devices/system/cpu/online"
	CPUInfo = "/proc/cpuinfo"
	Stat    = "/proc/stat"
)

// Size is a sandbox's limits.
type Size struct {
	Memory int64
	CPUs   float64
	Pids   int
}

// Cores is how many processors the sandbox appears to have. They are numbered from 0.
func (s Size) Cores() int { return int(math.Ceil(s.CPUs)) }

// Use is what the code has used.
type Use struct {
	Memory    int64 // that only a kill can free
	CPU, Idle time.Duration
}

// Meminfo has the same length whatever is used, so that it can be rewritten in place.
func (s Size) Meminfo(use Use) string {
	var text strings.Builder
	add := func(bytes int64, names ...string) {
		for _, name := range names {
			fmt.Fprintf(&text, "%-15s %*d kB\n", name+":", max(8, len(strconv.FormatInt(s.Memory>>10, 10))), bytes>>10)
		}
	}
	used := min(use.Memory, s.Memory)
	add(s.Memory, "MemTotal")
	add(s.Memory-used, "MemFree", "MemAvailable")
	add(0, "Buffers", "Cached", "SwapCached")
	add(used, "Active")
	add(0, "Inactive", "Active(file)", "Inactive(file)", "SwapTotal", "SwapFree", "Dirty")
	add(used, "AnonPages")
	add(0, "Mapped", "Shmem", "Slab", "SReclaimable", "SUnreclaim")
	add(s.Memory, "CommitLimit")
	add(used, "Committed_AS")
	return text.String()
}

// Online lists the processors.
func (s Size) Online() string {
	if s.Cores() == 1 {
		return "0\n"
	}
	return fmt.Sprintf("0-%d\n", s.Cores()-1)
}

// CPUInfo describes each processor as the real file describes its first.
func (s Size) CPUInfo(first string) string {
	var text strings.Builder
	for core := range s.Cores() {
		numbers := map[string]int{
			"processor": core, "core id": core, "apicid": core, "initial apicid": core, "physical id": 0, "siblings": s.Cores(), "cpu cores": s.Cores(),
		}
		for line := range strings.SplitSeq(first, "\n") {
			name, _, _ := strings.Cut(line, ":")
			if number, ok := numbers[strings.TrimSpace(name)]; ok {
				line = name + ": " + strconv.Itoa(number)
			}
			text.WriteString(line + "\n")
		}
		text.WriteString("\n")
	}
	return text.String()
}

// Stat spreads the time evenly over the processors. boot is when the kernel started, from which it counts a process's start.
func (s Size) Stat(use Use, boot int64) string {
	const tick = 10 * time.Millisecond
	var text strings.Builder
	add := func(name string, unit time.Duration) {
		fmt.Fprintf(&text, "%s %d 0 0 %d 0 0 0 0 0 0\n", name, int64(use.CPU/unit), int64(use.Idle/unit))
	}
	add("cpu ", tick)
	for core := range s.Cores() {
		add("cpu"+strconv.Itoa(core), tick*time.Duration(s.Cores()))
	}
	fmt.Fprintf(&text, "intr 0\nctxt 0\nbtime %d\nprocesses 0\nprocs_running 1\nprocs_blocked 0\nsoftirq 0 0 0 0 0 0 0 0 0 0 0\n", boot)
	return text.String()
}

// CgroupLimits returns the files of Cgroup that never change, by the names of both v2 and v1.
func (s Size) CgroupLimits() map[string]string {
	const period = 100_000
	memory, quota, pids := line(s.Memory), int64(math.Round(s.CPUs*period)), line(int64(s.Pids))
	return map[string]string{
		"cgroup.controllers": "cpu memory pids\n",
		"memory.max":         memory, "memory/memory.limit_in_bytes": memory,
		"memory.high": "max\n", "memory/memory.soft_limit_in_bytes": memory,
		"cpu.max": fmt.Sprintln(quota, period), "cpu/cpu.cfs_quota_us": line(quota), "cpu/cpu.cfs_period_us": line(period),
		"pids.max": pids, "pids/pids.max": pids,
	}
}

// CgroupUse returns the other files of Cgroup.
func (u Use) CgroupUse() map[string]string {
	return map[string]string{
		"memory.current": line(u.Memory), "memory/memory.usage_in_bytes": line(u.Memory),
		"cpu.stat": "usage_usec " + line(u.CPU.Microseconds()),
	}
}

func line(n int64) string { return strconv.FormatInt(n, 10) + "\n" }
