package guest

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/snapshot"
	"github.com/sable/sable/internal/wire"
)

// pollEvery is the monitor's usual pace.
const pollEvery = 20 * time.Millisecond

// monitor measures calls, and holds the limits that the kernel does not. It
// sleeps while there is nothing to watch.
type monitor struct {
	config *wire.Config
	procs  *procs
	cgroup *Cgroup
	shared bool // the cgroup counts the guest too
	disk   *diskWatch
	memory *memoryWatch // nil if a cgroup holds the limit
	gate   *forkGate    // nil if the kernel holds the limit
	wake   chan struct{}

	mu    sync.Mutex // before procs.mu
	calls map[uint64]*call
}

// meter is what the monitor knows of one call.
type meter struct {
	process  *process   // nil until it has started
	earlier  []procInfo // the processes from before the call
	alone    bool
	atStart  counts
	treeCPU  time.Duration // what the process's tree had used before the call
	seenCPU  time.Duration // the tree's, as last sampled
	lostCPU  time.Duration // of processes that were sampled and then vanished
	peak     int64         // as sampled
	pidsHit  bool
	diskFull bool // before the call
	filled   bool // it became full during the call
}

func newMonitor(g *guest) (*monitor, error) {
	m := &monitor{config: &g.config, procs: g.procs, cgroup: g.options.Cgroup, wake: make(chan struct{}, 1), calls: map[uint64]*call{}}
	if m.cgroup == nil {
		m.cgroup, m.shared = &Cgroup{}, true
		m.cgroup.OpenCounters(g.config.Counters)
	}
	var err error
	if m.disk, err = newDiskWatch(&g.config, g.tracker.set); err != nil {
		return nil, err
	}
	if g.config.WatchMemory {
		m.memory = &memoryWatch{limit: g.config.Memory, disk: m.disk}
		if onGVisor() {
			m.memory.guest = anonymousBytes()
		}
	}
	if g.config.GatePids {
		m.gate = &forkGate{limit: g.config.Pids, procs: g.procs}
	}
	go m.run()
	return m, nil
}

func (m *monitor) read() counts {
	n := m.cgroup.read()
	n.cpu = m.withoutGuest(n.cpu)
	if m.memory != nil {
		n.oomKills += m.memory.kills.Load()
	}
	return n
}

func (m *monitor) withoutGuest(cpu time.Duration) time.Duration {
	var own unix.Rusage
	if m.shared && unix.Getrusage(unix.RUSAGE_SELF, &own) == nil {
		cpu -= cpuOf(&own)
	}
	return cpu
}

// begin is called before the call's process starts.
func (m *monitor) begin(c *call, files *snapshot.Tree) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c.earlier, c.atStart, c.alone = m.procs.list(), m.read(), len(m.calls) == 0
	for _, other := range m.calls {
		other.alone = false
	}
	m.disk.allow(files)
	c.diskFull = m.disk.full()
	m.calls[c.ID] = c
}

// watch is called once the call has a process.
func (m *monitor) watch(c *call, p *process) {
	m.mu.Lock()
	defer m.mu.Unlock()
	own := tagged(c.earlier, p.tag)
	c.process, c.alone = p, c.alone && len(own) == len(c.earlier)
	if len(own) > 0 {
		c.treeCPU, _ = m.procs.usage(p)
	}
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

func (m *monitor) find(id uint64) (*call, *process) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c := m.calls[id]; c != nil {
		return c, c.process
	}
	return nil, nil
}

// end fills in what the call used and which limits it met.
func (m *monitor) end(c *call, exit *wire.Exit) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.calls, c.ID)
	now := m.read()
	if m.config.WatchPids {
		m.notePids(c, m.procs.list())
	}
	exit.OOM = now.oomKills > c.atStart.oomKills
	exit.PidsHit = exit.PidsHit || c.pidsHit || now.refusedForks > c.atStart.refusedForks
	// A call that succeeds on a disk that was full already has not hit the limit.
	exit.DiskHit = c.filled || m.disk.full() && (!c.diskFull || exit.Code != 0)
	if c.process == nil {
		return
	}
	exit.CPU, exit.CPUSampled = m.cpu(c), m.cgroup.cpu == 0 || !c.alone
	if exit.Peak = now.peak; !c.alone || now.peak <= c.atStart.peak {
		// The cgroup's high-water mark is not this call's.
		_, reaped := m.procs.usage(c.process)
		if live, ok := readStat(c.process.pid); ok && !c.process.hasExited() {
			reaped = live.rss
		}
		exit.Peak = max(c.peak, reaped)
	}
}

// cpu returns what the call has used. The cgroup's figure is exact, but is the
// call's own only if nothing else ran.
func (m *monitor) cpu(c *call) time.Duration {
	var counted time.Duration
	if m.cgroup.cpu != 0 {
		if counted = max(m.withoutGuest(m.cgroup.readCPU())-c.atStart.cpu, 0); c.alone && !onGVisor() {
			return counted
		}
	}
	used, _ := m.procs.usage(c.process)
	if used+c.lostCPU < c.seenCPU {
		// The kernel forgets the time of a child that its parent does not wait for.
		// A second look rules out one that was being waited for during the first.
		used, _ = m.procs.usage(c.process)
		c.lostCPU = max(c.lostCPU, c.seenCPU-used)
	}
	c.seenCPU = used + c.lostCPU
	if used = max(c.seenCPU-c.treeCPU, 0); counted > 0 && onGVisor() {
		// gVisor counts the time that the host kept a task waiting, and the cgroup counts gVisor.
		return min(used, counted)
	}
	return used
}

// usage sums over processes, since not every back end gives the code a cgroup.
func (m *monitor) usage() wire.Usage {
	u := wire.Usage{Memory: m.disk.inMemory(), Disk: m.disk.used()}
	var reaped unix.Rusage
	if unix.Getrusage(unix.RUSAGE_CHILDREN, &reaped) == nil {
		u.CPU = cpuOf(&reaped)
	}
	for _, info := range m.procs.list() {
		private, _ := footprint(info)
		u.CPU, u.Memory = u.CPU+info.cpu, u.Memory+private
	}
	return u
}

func (m *monitor) notePids(c *call, all []procInfo) {
	threads := threadsOf(all)
	if c.process != nil && c.process.hasExited() {
		threads++ // it counted until a moment ago
	}
	if c.process != nil && c.process.guestThreads > 0 {
		threads += otherThreads(m.config) - c.process.guestThreads // those made since take the code's room
	}
	c.pidsHit = c.pidsHit || threads >= m.config.Pids && m.config.Pids > 1
}

func (m *monitor) run() {
	first := m.firstWait()
	for range m.wake {
		wait := first
		for first = pollEvery / 2; wait > 0; {
			time.Sleep(wait)
			start := time.Now()
			if wait = m.poll(); wait > 0 && onGVisor() {
				// System calls are slow there, and the guest spends the code's share of the CPU.
				wait = max(wait, pollEvery, min(8*time.Since(start), 10*pollEvery))
			}
		}
	}
}

// firstWait spares the start of the first program on gVisor, for as long as it could not have filled its memory.
func (m *monitor) firstWait() time.Duration {
	if m.memory == nil || !onGVisor() || m.disk.polled() {
		return pollEvery / 2
	}
	return max(pollEvery/2, min(m.memory.timeToFill(0), 5*pollEvery))
}

// poll returns how long to wait for the next one, or 0 if none is needed.
func (m *monitor) poll() time.Duration {
	m.mu.Lock()
	active := len(m.calls) > 0
	m.mu.Unlock()
	if !active && (m.memory == nil && m.gate == nil && !m.disk.polled() || m.procs.none()) {
		return 0
	}
	wait := pollEvery
	if !active {
		wait *= 5
	}
	var all []procInfo
	var used int64
	if m.memory != nil || m.config.WatchPids || m.disk.polled() {
		all = m.procs.list()
	}
	if m.gate != nil {
		m.gate.adjust(all)
	}
	if m.memory != nil {
		var safe time.Duration
		used, safe = m.memory.enforce(all)
		wait = min(wait, safe)
	}
	over, full := m.disk.over(all, active), m.disk.full()

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.calls {
		if c.process == nil {
			continue
		}
		c.peak, c.filled = max(c.peak, used), c.filled || full && !c.diskFull
		if m.config.WatchPids && !c.process.hasExited() {
			m.notePids(c, all)
		}
		if over {
			c.stop(wire.ReasonDisk)
		}
		if c.CPUTime > 0 && m.cpu(c) >= c.CPUTime {
			c.stop(wire.ReasonCPUTime)
		}
	}
	if over && len(m.calls) == 0 {
		m.procs.killAll() // a background job is the writer
	}
	return wait
}
