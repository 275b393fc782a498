package guest

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// onGVisor reports whether the kernel is gVisor's. Linux lets any process set a
// limit to the value that it has; gVisor refuses for the limits that it ignores.
var onGVisor = sync.OnceValue(func() bool {
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_MSGQUEUE, &limit) == nil && errors.Is(unix.Setrlimit(unix.RLIMIT_MSGQUEUE, &limit), unix.EPERM)
})

// measureGVisor is measure for a kernel whose figures for a process count
// libraries and shared pages in full. Its total is exact, and is the sandbox's alone.
func (w *memoryWatch) measureGVisor(all []procInfo) (used int64, victim int) {
	used = max(anonymousBytes()-w.guest, 0) + w.disk.inMemory()
	if used <= w.limit {
		return used, 0
	}
	// The guest may have grown, and the kernel frees a dead process's pages a moment late.
	self, _ := readStat(1)
	reach, largest := w.disk.inMemory(), int64(0)
	for _, info := range all {
		if reach += info.rss; info.rss > largest {
			largest, victim = info.rss, info.pid
		}
	}
	files, _ := valueOf(readSmall("/proc/meminfo"), "Shmem:")
	return min(used+w.guest-self.rss, reach+files<<10), victim
}

// anonymousBytes includes gVisor's own tmpfs and shared memory.
func anonymousBytes() int64 {
	kib, _ := valueOf(readSmall("/proc/meminfo"), "AnonPages:")
	return kib << 10
}
