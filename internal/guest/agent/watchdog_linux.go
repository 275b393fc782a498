package agent

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/fsdiff"
	"github.com/sable/sable/internal/protocol"
)

// pollEvery is the watchdog's usual interval.
const pollEvery = 20 * time.Millisecond

// watchdog measures calls, and holds the limits that the kernel does not. It
// sleeps while there is nothing to watch.
type watchdog struct {
	config *protocol.Config
	procs  *procs
	cgroup *Cgroup
	shared bool // the cgroup counts the guest too
	disk   *diskWatch
	memory *memoryWatch // nil if a cgroup holds the limit
	gate   *forkGate    // nil if the kernel holds the limit
	root   *rootWatch   // nil unless the root is writable
	shown  *sizeFiles
	wake   chan struct{}

	mu    sync.Mutex // before procs.mu
	calls map[uint64]*call
}

// meter is what the watchdog knows of one call.
type meter struct {
	process  *process   // nil until it has started
	earlier  []procInfo // the processes from before the call
	alone    bool
	atStart  counts
	began    time.Time
	treeCPU  time.Duration // what the process's tree had used before the call
	seenCPU  time.Duration // the tree's, as last sampled
	lostCPU  time.Duration // of processes that were sampled and then vanished
	peak     int64         // as sampled
	pidsHit  bool
	diskFull bool // before the call
	filled   bool // it became full during the call
}

func newWatchdog(g *guest) (*watchdog, error) {
	w := &watchdog{config: &g.config, procs: g.procs, cgroup: g.options.Cgroup, wake: make(chan struct{}, 1), calls: map[uint64]*call{}}
	w.shown = newSizeFiles(g)
	if w.cgroup == nil {
		w.cgroup, w.shared = &Cgroup{}, true
		w.cgroup.OpenCounters(g.config.Counters)
	}
	var err error
	if w.disk, err = newDiskWatch(&g.config, g.tracker.set, &g.options); err != nil {
		return nil, err
	}
	if g.config.WatchMemory {
		w.memory = &memoryWatch{limit: g.config.Memory, disk: w.disk}
		if OnGVisor() {
			w.memory.guest = anonymousBytes()
		}
	}
	if g.config.GatePids {
		w.gate = &forkGate{limit: g.config.Pids, procs: g.procs}
	}
	if g.options.Root {
		w.root = newRootWatch()
	}
	go w.run()
	return w, nil
}

func (w *watchdog) read() counts {
	n := w.cgroup.read()
	n.cpu = w.withoutGuest(n.cpu)
	if w.memory != nil {
		n.watchdogKills = w.memory.kills.Load()
		n.oomKills += n.watchdogKills
	}
	return n
}

func (w *watchdog) withoutGuest(cpu time.Duration) time.Duration {
	var own unix.Rusage
	if w.shared && unix.Getrusage(unix.RUSAGE_SELF, &own) == nil {
		cpu -= cpuOf(&own)
	}
	return cpu
}

// begin is called before the call's process starts.
func (w *watchdog) begin(c *call, files *fsdiff.Tree) {
	if w.shown.isDue() {
		go w.showUse()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	c.earlier, c.atStart, c.alone = w.procs.list(), w.read(), len(w.calls) == 0
	for _, other := range w.calls {
		other.alone = false
	}
	c.began = time.Now()
	w.disk.allow(files)
	c.diskFull = w.disk.full()
	w.calls[c.ID] = c
}

// watch is called once the call has a process.
func (w *watchdog) watch(c *call, p *process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	own := tagged(c.earlier, p.tag)
	c.process, c.alone = p, c.alone && len(own) == len(c.earlier)
	if len(own) > 0 {
		c.treeCPU, _ = w.procs.usage(p)
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watchdog) find(id uint64) (*call, *process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := w.calls[id]; c != nil {
		return c, c.process
	}
	return nil, nil
}

// end fills in what the call used and which limits it met.
func (w *watchdog) end(c *call, exit *protocol.Exit) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.calls, c.ID)
	now := w.read()
	if w.config.WatchPids {
		w.notePids(c, w.procs.list())
	}
	if now.oomKills > c.atStart.oomKills {
		exit.OOM = now.watchdogKills > c.atStart.watchdogKills || now.reachedLimit(c.atStart, w.config.Memory)
		exit.Starved = !exit.OOM
	}
	exit.PidsHit = exit.PidsHit || c.pidsHit || now.refusedForks > c.atStart.refusedForks
	// A call that succeeds on a disk that was full already has not hit the limit.
	exit.DiskHit = c.filled || w.disk.full() && (!c.diskFull || exit.Code != 0)
	if c.process == nil {
		return
	}
	exit.CPU, exit.CPUSampled = w.cpu(c), w.cgroup.cpu == 0 || !c.alone
	exit.Peak = now.peak
	if !c.alone || now.peak <= c.atStart.peak {
		// The cgroup's high-water mark is not this call's.
		_, reaped := w.procs.usage(c.process)
		if live, ok := readStat(c.process.pid); ok && !c.process.hasExited() {
			reaped = live.rss
		}
		exit.Peak = max(c.peak, reaped)
	}
}

// cpu returns what the call has used. The cgroup's figure is exact, but is the
// call's own only if nothing else ran.
func (w *watchdog) cpu(c *call) time.Duration {
	var counted time.Duration
	if w.cgroup.cpu != 0 {
		counted = max(w.withoutGuest(w.cgroup.readCPU())-c.atStart.cpu, 0)
		if c.alone && !OnGVisor() {
			return counted
		}
	}
	used, _ := w.procs.usage(c.process)
	if used+c.lostCPU < c.seenCPU {
		// The kernel forgets the time of a child that its parent does not wait for.
		// A second look rules out one that was being waited for during the first.
		used, _ = w.procs.usage(c.process)
		c.lostCPU = max(c.lostCPU, c.seenCPU-used)
	}
	c.seenCPU = used + c.lostCPU
	used = max(c.seenCPU-c.treeCPU, 0)
	if counted > 0 && OnGVisor() {
		// gVisor counts the time that the host kept a task waiting, and the cgroup counts gVisor.
		return min(used, counted)
	}
	if quota := w.config.CPUQuota; quota > 0 {
		// It also counts the time for which the quota held a task back. A call can overlap one more period at each end.
		const period = 100 * time.Millisecond
		return min(used, time.Duration(quota*float64(time.Since(c.began)+2*period)))
	}
	return used
}

// usage sums over processes, since not every back end gives the code a cgroup.
func (w *watchdog) usage() protocol.Usage {
	u := protocol.Usage{Memory: w.disk.inMemory(), Disk: w.disk.used()}
	var reaped unix.Rusage
	if unix.Getrusage(unix.RUSAGE_CHILDREN, &reaped) == nil {
		u.CPU = cpuOf(&reaped)
	}
	for _, info := range w.procs.list() {
		private, _ := footprint(info)
		u.CPU, u.Memory = u.CPU+info.cpu, u.Memory+private
	}
	return u
}

func (w *watchdog) showUse() {
	w.shown.update(func() (int64, time.Duration) {
		if w.memory == nil {
			return w.cgroup.readMemory(), w.cgroup.readCPU()
		}
		used := w.usage()
		if hasGVisorsTotal() { // whose figure for a process counts its libraries
			used.Memory = max(anonymousBytes()-w.memory.guest, 0) + w.disk.inMemory()
		}
		return used.Memory, used.CPU
	})
}

func (w *watchdog) notePids(c *call, all []procInfo) {
	threads := threadsOf(all)
	if c.process != nil && c.process.hasExited() {
		threads++ // it counted until a moment ago
	}
	if c.process != nil && c.process.guestThreads > 0 {
		threads += otherThreads(w.config) - c.process.guestThreads // those made since take the code's room
	}
	c.pidsHit = c.pidsHit || threads >= w.config.Pids && w.config.Pids > 1
}

// refusedFork notes that the guest has held the calls of a tree to the process limit.
func (w *watchdog) refusedFork(tag uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.calls {
		c.pidsHit = c.pidsHit || c.process != nil && c.process.tag == tag
	}
}

func (w *watchdog) run() {
	first := w.firstWait()
	for range w.wake {
		wait := first
		for first = pollEvery / 2; wait > 0; {
			time.Sleep(wait)
			start := time.Now()
			wait = w.poll()
			if wait > 0 && OnGVisor() {
				// System calls are slow there, and the guest spends the code's share of the CPU.
				wait = max(wait, pollEvery, min(8*time.Since(start), 10*pollEvery))
			}
		}
	}
}

// firstWait is the delay before the first poll. On gVisor polling slows the first program's start, so it waits for as long
// as that could not have filled its memory.
func (w *watchdog) firstWait() time.Duration {
	if w.memory == nil || !OnGVisor() || w.disk.polled() {
		return pollEvery / 2
	}
	return max(pollEvery/2, min(w.memory.timeToFill(0), 5*pollEvery))
}

// poll returns how long to wait for the next one, or 0 if none is needed.
func (w *watchdog) poll() time.Duration {
	w.mu.Lock()
	active := len(w.calls) > 0
	w.mu.Unlock()
	exposed := w.root != nil && (w.shared || w.config.LimitPids) // to what root does between calls
	if !active && (w.memory == nil && w.gate == nil && !w.disk.polled() && !exposed || w.procs.none()) {
		return 0
	}
	wait := pollEvery
	if !active {
		wait *= 5
	}
	var all []procInfo
	var used int64
	if w.memory != nil || w.config.WatchPids || w.disk.polled() {
		all = w.procs.list()
	}
	if w.gate != nil {
		w.gate.adjust(all)
	}
	if w.root != nil {
		w.root.restoreSettings()
		if w.config.LimitPids {
			w.holdAllUsers(all)
		}
	}
	if w.memory != nil {
		var safe time.Duration
		used, safe = w.memory.enforce(all)
		wait = min(wait, safe)
	}
	over, full := w.disk.over(all, active), w.disk.full()
	w.showUse()

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.calls {
		if c.process == nil {
			continue
		}
		c.peak, c.filled = max(c.peak, used), c.filled || full && !c.diskFull
		if w.config.WatchPids && !c.process.hasExited() {
			w.notePids(c, all)
		}
		if over {
			c.stop(protocol.ReasonDisk)
		}
		if c.CPUTime > 0 && w.cpu(c) >= c.CPUTime {
			c.stop(protocol.ReasonCPUTime)
		}
	}
	if over && len(w.calls) == 0 {
		w.procs.killAll() // a background job is the writer
	}
	return wait
}
