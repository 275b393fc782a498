package agent

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
)

// tagResource is the rlimit whose value tells one command's processes from
// another's. Every descendant inherits it, whatever becomes of its parent or
// session, and the code's filter refuses to change it. The one for message
// queues has next to no other use. gVisor will not set it, nor may a guest
// inside another's sandbox, and no kernel enforces the one on resident memory.
func tagResource() int {
	if queuesFixed() {
		return unix.RLIMIT_RSS
	}
	return unix.RLIMIT_MSGQUEUE
}

// procs is the code's processes: it starts, lists, reaps and kills them.
type procs struct {
	self      int
	sealed    bool          // kill(-1) reaches the code, and only that
	started   chan struct{} // wakes the reaper when it had no children
	givenTags sync.Map      // of each started process's id to its tag, for guessTags
	newestTag atomic.Uint64
	callers   sync.Map // of each monitor's id to that of its sudo

	mu      sync.Mutex // held while forking and reaping, so neither misses the other
	byPID   map[int]*process
	byTag   map[uint64]*process
	topTag  uint64
	nextTag uint64
}

func newProcs(sealed bool) *procs {
	ps := &procs{self: os.Getpid(), sealed: sealed || os.Getpid() == 1, started: make(chan struct{}, 1), byPID: map[int]*process{}, byTag: map[uint64]*process{}}
	go ps.reap()
	return ps
}

func (ps *procs) initTags() error {
	const least = 4096
	usual := uint64(819200)
	if queuesFixed() {
		usual = 1 << 50 // some programs take it for the size of memory
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(tagResource(), &limit); err != nil {
		return err
	}
	if limit.Max < least {
		return errdefs.Unavailablef("the hard limit on message queues (ulimit -q) is %d; raise it to %d or more", limit.Max, least)
	}
	ps.topTag = min(limit.Max, usual) - 1
	ps.nextTag = ps.topTag
	return nil
}

// tagOf returns 0 if the process is gone.
func tagOf(pid int) uint64 {
	tag, _ := readTag(pid)
	return tag
}

func readTag(pid int) (uint64, error) {
	var limit unix.Rlimit
	err := prlimit(pid, tagResource(), nil, &limit)
	return limit.Max, err
}

// add gives p a tag and forks it. It runs on the main thread.
func (ps *procs) add(p *process, c *child) (err error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.tag(p)
	c.rlimits = append(c.rlimits, fixed(uintptr(tagResource()), p.tag))
	if p.pid, err = c.start(); err == nil {
		ps.register(p)
	}
	return err
}

var errNotTheCode = errors.New("only the sandbox's own commands may use this")

// addFor forks p into the tree of a process of the code's. It runs on the main thread.
func (ps *procs) addFor(caller int, p *process, c *child) (err error) {
	// Under the lock, either a kill of the tree has left no caller, or its next scan finds p.
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.tag = tagOf(caller)
	if info, ok := readStat(caller); !ok || info.zombie || MayReach(caller) != 0 || p.tag < ps.topTag/2 || p.tag > ps.topTag {
		return errNotTheCode
	}
	tag := fixed(uintptr(tagResource()), p.tag)
	c.rlimits = append(c.rlimits, tag)
	if p.pid, err = c.start(); err != nil {
		return err
	}
	_ = prlimit(p.pid, tagResource(), &tag.value, nil) // the child may not have got that far
	ps.callers.Store(p.pid, caller)
	return nil
}

func (ps *procs) tag(p *process) {
	// After a wrap, a job left by an old command may still hold the next tag.
	for live := ps.list(); p.tag == 0 || ps.byTag[p.tag] != nil || len(tagged(live, p.tag)) > 0; {
		p.tag = ps.nextTag
		ps.nextTag--
		if ps.nextTag < ps.topTag/2 {
			ps.nextTag = ps.topTag
		}
	}
}

func (ps *procs) register(p *process) {
	ps.byPID[p.pid], ps.byTag[p.tag] = p, p
	ps.givenTags.Store(p.pid, p.tag)
	ps.newestTag.Store(p.tag)
	select {
	case ps.started <- struct{}{}:
	default:
	}
}

// expect gives a tag to a process that the zygote is about to fork.
func (ps *procs) expect(p *process) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.tag(p)
}

// adopt records pid as p. It first waits for that process's parent to exit, which makes it the guest's child.
func (ps *procs) adopt(p *process, pid int) error {
	if info, _ := readStat(pid); info.parent != ps.self {
		if parent, err := unix.PidfdOpen(info.parent, 0); err == nil {
			for err = unix.EINTR; errors.Is(err, unix.EINTR); {
				_, err = unix.Poll([]unix.PollFd{{Fd: int32(parent), Events: unix.POLLIN}}, -1)
			}
			unix.Close(parent)
		}
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if info, _ := readStat(pid); info.parent != ps.self || tagOf(pid) != p.tag {
		return errors.New("the fork did not become the guest's child")
	}
	p.pid = pid
	ps.register(p)
	return nil
}

// forget stops accounting for p's tree.
func (ps *procs) forget(p *process) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.byTag[p.tag] == p {
		delete(ps.byTag, p.tag)
	}
}

func (ps *procs) reap() {
	for {
		// Look before reaping: a zombie still has its tag.
		pid, err := peekChild(0)
		if errors.Is(err, unix.ECHILD) {
			<-ps.started
		}
		if err == nil {
			ps.collect(pid)
		}
	}
}

func (ps *procs) collect(pid int) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	tree := ps.byTag[tagOf(pid)]
	var status unix.WaitStatus
	var usage unix.Rusage
	// A child that asks to be traced reports its stops here too.
	if got, err := unix.Wait4(pid, &status, unix.WNOHANG, &usage); err != nil || got != pid || status.Stopped() {
		return
	}
	ps.callers.Delete(pid)
	ps.givenTags.Delete(pid)
	p := ps.byPID[pid]
	if p != nil {
		tree = p
	}
	if tree != nil {
		tree.reapedCPU += cpuOf(&usage)
		tree.reapedRSS = max(tree.reapedRSS, usage.Maxrss<<10)
		tree.reaped++
	}
	if p != nil {
		delete(ps.byPID, pid)
		p.status, p.ended = status, time.Now()
		close(p.exited)
	}
}

func cpuOf(usage *unix.Rusage) time.Duration {
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// none reports whether the code has no process at all. Every one descends from the guest.
func (ps *procs) none() bool {
	_, err := peekChild(unix.WNOHANG)
	return errors.Is(err, unix.ECHILD)
}

func (ps *procs) list() []procInfo {
	if ps.none() {
		return nil
	}
	var all []procInfo
	for _, pid := range numbersIn("/proc") {
		if pid == ps.self {
			continue
		}
		if info, ok := readStat(pid); ok {
			all = append(all, info)
		}
	}
	if ps.self != 1 {
		all = descendants(all, ps.self)
	}
	unread := map[int]bool{}
	for i := range all {
		var err error
		if all[i].tag, err = readTag(all[i].pid); errors.Is(err, unix.EPERM) && OnGVisor() {
			unread[all[i].pid] = true
		}
		if caller, ok := ps.callers.Load(all[i].pid); ok {
			all[i].caller = caller.(int)
		}
	}
	if len(unread) > 0 {
		ps.guessTags(all, unread)
	}
	return all
}

// usage returns the CPU time of p's tree so far, and the largest size of its reaped processes.
func (ps *procs) usage(p *process) (cpu time.Duration, rss int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, info := range tagged(ps.list(), p.tag) {
		cpu += info.cpu
	}
	return cpu + p.reapedCPU, p.reapedRSS
}

// killTree kills the processes of p's tree, and returns when they are gone. It spares the given ones
// and, but for p's own, their descendants: a job from an earlier cell goes on starting processes.
func (ps *procs) killTree(p *process, spare []procInfo) {
	// A chain of forks can stay ahead of any scan; then everything has to go.
	const timeout = 2 * time.Second
	for start, reaped := time.Now(), -1; time.Since(start) < timeout; time.Sleep(time.Millisecond) {
		ps.mu.Lock()
		all, settled := ps.list(), reaped == p.reaped
		reaped = p.reaped
		victims := victimsAmong(all, p, spare)
		if ps.sealed && len(ps.byTag) == 1 && len(spare) == 0 && len(tagged(all, p.tag)) == len(all) {
			_ = unix.Kill(-1, unix.SIGKILL) // nothing else is running, and this cannot be outrun
		}
		signalEach(victims, unix.SIGKILL)
		ps.mu.Unlock()
		if len(victims) == 0 && (settled || len(all) == 0) {
			return
		}
	}
	ps.killAll()
}

// endShell is killTree for a shell, whose commands first get SIGTERM and a moment, in which git removes its
// locks and make its half-written target. The shell gets neither, since a trap would have it run on.
func (ps *procs) endShell(p *process, spare []procInfo) {
	const grace = time.Second
	ps.mu.Lock()
	victims := victimsAmong(ps.list(), p, spare)
	if !p.hasExited() {
		_ = unix.Kill(p.pid, unix.SIGKILL)
	}
	signalEach(victims, unix.SIGTERM)
	ps.mu.Unlock()
	for start := time.Now(); time.Since(start) < grace && len(victimsAmong(ps.list(), p, spare)) > 0; {
		time.Sleep(5 * time.Millisecond)
	}
	ps.killTree(p, spare)
}

func victimsAmong(all []procInfo, p *process, spare []procInfo) []procInfo {
	spared := withDescendants(all, spare, p.pid)
	return slices.DeleteFunc(tagged(all, p.tag), func(info procInfo) bool { return info.zombie || spared[info.pid] })
}

// signalEach signals parents first, as a shell that outlived its child would run its next command. Stopping them
// all is no cure: when a process ends beside a stopped one, gVisor hangs up on their whole group.
func signalEach(all []procInfo, signal unix.Signal) {
	for _, info := range parentsFirst(all) {
		_ = unix.Kill(info.pid, signal)
	}
}

// killAll kills all the code, and returns when it is gone.
func (ps *procs) killAll() {
	for start := time.Now(); !ps.none() && time.Since(start) < 5*time.Second; time.Sleep(200 * time.Microsecond) {
		if ps.sealed {
			_ = unix.Kill(-1, unix.SIGKILL)
			continue
		}
		for _, info := range ps.list() {
			_ = unix.Kill(info.pid, unix.SIGKILL)
		}
	}
}
