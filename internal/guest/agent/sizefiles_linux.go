package agent

import (
	"os"
	"sync"
	"time"

	"github.com/sable/sable/internal/protocol/limitview"
)

// sizeFiles keeps what the code is shown of its use up to date.
type sizeFiles struct {
	calls *sizeCalls
	root  *os.Root // nil if the guest cannot write the files of package limitview

	mu          sync.Mutex
	began, next time.Time
	use         limitview.Use
}

func newSizeFiles(g *guest) *sizeFiles {
	return &sizeFiles{calls: g.sizeCalls, root: g.options.Runtime, began: time.Now()}
}

// showEvery is the least time between two updates.
func showEvery() time.Duration {
	if OnGVisor() { // where files are slow
		return time.Second / 2
	}
	return 5 * pollEvery
}

// isDue is asked as a call begins. Before the first, the code has used nothing.
func (f *sizeFiles) isDue() bool {
	if !f.mu.TryLock() { // an update is under way
		return false
	}
	defer f.mu.Unlock()
	if f.next.IsZero() {
		f.next = time.Now().Add(showEvery())
	}
	return time.Now().After(f.next)
}

// update writes what measure returns, unless the last figures are recent. A failure leaves those in place.
func (f *sizeFiles) update(measure func() (memory int64, cpu time.Duration)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	start := time.Now()
	if start.Before(f.next) {
		return
	}
	size, before := f.calls.size, f.use.CgroupUse()
	memory, cpu := measure()
	f.next = start.Add(min(max(showEvery(), 50*time.Since(start)), 5*time.Second)) // large processes are slow to measure
	// The times never fall, so /proc/stat never gets shorter.
	f.use.Memory, f.use.CPU = min(memory, size.Memory), max(cpu, f.use.CPU)
	f.use.Idle = max(time.Since(f.began)*time.Duration(size.Cores())-f.use.CPU, f.use.Idle)
	f.calls.used.Store(f.use.Memory)
	if f.root == nil {
		return
	}
	f.overwrite(limitview.Meminfo, size.Meminfo(f.use))
	f.overwrite(limitview.Stat, size.Stat(f.use, bootTime()))
	for name, content := range f.use.CgroupUse() {
		const next = limitview.Folder + "/next"
		if content != before[name] && f.root.WriteFile(next, []byte(content), 0o644) == nil {
			_ = f.root.Rename(next, limitview.Folder+limitview.Cgroup+"/"+name)
		}
	}
}

// bootTime must not vary, since programs tell one process from another by when it started.
var bootTime = sync.OnceValue(func() int64 {
	stat, _ := os.ReadFile(limitview.Stat)
	boot, _ := valueOf(stat, "btime")
	return boot
})

// overwrite is for a file that is mounted by itself, and so cannot be replaced. It need not exist.
func (f *sizeFiles) overwrite(at, content string) {
	if file, err := f.root.OpenFile(limitview.Folder+at, os.O_WRONLY, 0); err == nil {
		_, _ = file.WriteString(content)
		file.Close()
	}
}
