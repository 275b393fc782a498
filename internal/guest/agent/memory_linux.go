package agent

import (
	"bytes"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// memoryWatch holds the memory limit where the code has no cgroup of its own.
// Like the kernel, it kills the largest process.
type memoryWatch struct {
	limit int64
	disk  *diskWatch
	kills atomic.Int64
	guest int64 // on gVisor, what was in use before any code ran

	shared   int64 // memory that belongs to no process
	sharedAt time.Time
}

// enforce returns the memory in use, and how long it takes at least to fill the rest.
func (w *memoryWatch) enforce(all []procInfo) (used int64, safe time.Duration) {
	measure := w.measure
	if hasGVisorsTotal() {
		measure = w.measureGVisor
	}
	used, victim := measure(all)
	if used > w.limit && victim != 0 {
		w.kills.Add(1) // before the kill, so that the call's end finds it counted
		_ = unix.Kill(victim, unix.SIGKILL)
		w.sharedAt = time.Time{}
		return used, pollEvery // for its memory to be freed
	}
	return used, w.timeToFill(used)
}

func (w *memoryWatch) timeToFill(used int64) time.Duration {
	const bytesPerSecond, soonest = 4 << 30, 4 * time.Millisecond
	return max(time.Duration(float64(w.limit-used)/bytesPerSecond*float64(time.Second)), soonest)
}

// measure returns the memory in use and, if that is too much, the largest process.
func (w *memoryWatch) measure(all []procInfo) (used int64, victim int) {
	if time.Since(w.sharedAt) > 5*pollEvery {
		w.shared, w.sharedAt = unlinkedBytes(all, "/memfd:")+sysvBytes(), time.Now()
	}
	files := w.shared + w.disk.inMemory()
	used = files
	for _, info := range all {
		used += info.rss
	}
	if used > w.limit {
		// That sum counts libraries, and counts twice what forks share.
		var private, mapped, largest int64
		for _, info := range all {
			anon, shmem := footprint(info)
			private, mapped = private+anon, mapped+shmem
			if anon+shmem > largest {
				largest, victim = anon+shmem, info.pid
			}
		}
		used = private + max(mapped, files)
	}
	return used, victim
}

// footprint returns a process's share of private and of shared memory.
func footprint(info procInfo) (anon, shmem int64) {
	dir := "/proc/" + strconv.Itoa(info.pid)
	for _, source := range [][4]string{
		{"/smaps_rollup", "Pss_Anon:", "Pss_Shmem:", "SwapPss:"},
		{"/status", "RssAnon:", "RssShmem:", "VmSwap:"}, // readable even if it is not dumpable
	} {
		text := readSmall(dir + source[0])
		if anon, ok := valueOf(text, source[1]); ok {
			shmem, _ := valueOf(text, source[2])
			swap, _ := valueOf(text, source[3])
			return (anon + swap) << 10, shmem << 10
		}
	}
	now, _ := readStat(info.pid)
	return now.rss, 0
}

// unlinkedBytes sums the files that the processes hold open, that have no name
// left, and whose last name began with prefix. Beneath the root, it leaves out those in memory.
func unlinkedBytes(all []procInfo, prefix string) (total int64) {
	seen := map[[2]uint64]bool{}
	var name [256]byte
	for _, info := range all {
		dir := "/proc/" + strconv.Itoa(info.pid) + "/fd/"
		for _, fd := range numbersIn(dir) {
			var st unix.Stat_t
			path := dir + strconv.Itoa(fd)
			if n, err := unix.Readlink(path, name[:]); err != nil || !bytes.HasPrefix(name[:n], []byte(prefix)) {
				continue
			}
			if unix.Stat(path, &st) == nil && st.Nlink == 0 && !seen[[2]uint64{st.Dev, st.Ino}] && (prefix != "/" || !isInMemory(path)) {
				seen[[2]uint64{st.Dev, st.Ino}] = true
				total += st.Blocks * 512
			}
		}
	}
	return total
}

func isInMemory(file string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(file, &fs) == nil && fs.Type == unix.TMPFS_MAGIC
}

// sysvBytes sums the resident System V segments of the sandbox's own IPC namespace.
func sysvBytes() (total int64) {
	const rssColumn = 14
	if os.Getpid() != 1 {
		return 0
	}
	table, _ := os.ReadFile("/proc/sysvipc/shm")
	for line := range bytes.Lines(table) {
		if fields := bytes.Fields(line); len(fields) > rssColumn {
			total += number(fields[rssColumn])
		}
	}
	return total
}
