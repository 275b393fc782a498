//go:build unix

package conformance

import (
	"fmt"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/protocol"
)

// readSize prints what each way of asking says of the memory, in MiB, and of the processors.
const readSize = `
import os, subprocess
def first(*files): return next(open("/sys/fs/cgroup/" + f).read().split()[0] for f in files if os.path.exists("/sys/fs/cgroup/" + f))
free = subprocess.check_output(["free", "-m"]).split()
print("memory", int(free[free.index(b"Mem:") + 1]), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20)
print("cores", os.sysconf("SC_NPROCESSORS_ONLN"), os.sched_getaffinity(0), int(subprocess.check_output(["nproc"], env={"PATH": os.defpath})))
print("cgroup", int(first("memory.max", "memory/memory.limit_in_bytes")) >> 20, first("cpu.max", "cpu/cpu.cfs_quota_us"))
`

// staysUnpinned binds itself to all the processors that it sees, as a library of threads may.
const staysUnpinned = `
import os
def allowed(pid): return [line for line in open(f"/proc/{pid}/status") if line.startswith("Cpus_allowed_list")]
before = allowed("self")
os.sched_setaffinity(0, os.sched_getaffinity(0))
print(before == allowed("self") == allowed(os.getppid()))
`

// untilUseShows ends once the files have caught up with the 100 MiB that it holds.
const untilUseShows = `
import time
held = b"x" * (100 << 20)
def available(): return next(int(line.split()[1]) for line in open("/proc/meminfo") if line.startswith("MemAvailable:"))
while available() > 156 << 10 or int(open("/sys/fs/cgroup/memory.current").read()) < 100 << 20: time.sleep(0.05)
`

// sizeCases are about what programs find when they ask how large their machine is.
var sizeCases = group{
	"is_the_limits": func(c *check) {
		b := c.limited(sable.Limits{Memory: 256 << 20, CPUs: 1}).needs("free", "node")
		if b.showsItsMachine() {
			c.Skip("Sable has no say in this sandbox's /proc")
		}
		cgroup := 256
		if b.sharesCgroup() {
			cgroup += protocol.GuestMemory >> 20
		}
		b.python(readSize).prints(fmt.Sprintf("memory 256 256\ncores 1 {0} 1\ncgroup %d 100000\n", cgroup))
		const node = "[os.totalmem() >> 20, os.availableParallelism(), v8.getHeapStatistics().heap_size_limit < 512 << 20].join()"
		b.exec("node", "-p", node).prints("256,1,true\n")
		b.bash(`for f in /proc/meminfo /sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes,new}; do
			{ echo 1 > $f || chmod u+w $f; } 2>/dev/null && echo $f; done; true`).prints("")
		if !b.onGVisor() && !b.weakened("cpus") {
			b.python(staysUnpinned).prints("True\n")
		}
		if !b.sharesCgroup() && b.Isolation().Level != sable.LevelProcess {
			b.python(untilUseShows).ok()
		}
	},
}
