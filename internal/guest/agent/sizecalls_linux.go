package agent

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/protocol/limitview"
)

// sizeCalls answers the system calls that tell a program how much memory and how many processors it has.
//
// Pinning would give the same count, but two busy sandboxes could then share one core while others are idle.
// This is no guard: where it cannot answer, the kernel does.
type sizeCalls struct {
	size limitview.Size
	used atomic.Int64 // of the memory
	// cores holds the real core behind each that the code sees. It is empty if the code sees the real ones.
	cores   []int
	allowed unix.CPUSet
	pinned  bool

	asOwnerOf func(thread int, act func() error) error // the kernel lets no other user set a thread's cores
}

// newSizeCalls takes the cores to which the code is held, or nil.
func newSizeCalls(size limitview.Size, cores *unix.CPUSet) *sizeCalls {
	s := &sizeCalls{size: size, pinned: cores != nil}
	if size.HidesCores() && unix.SchedGetaffinity(0, &s.allowed) == nil {
		if cores == nil {
			cores, _ = cgroup.PickCores(size.Cores()) // the same call has just worked
		}
		s.cores = cgroup.Members(cores)
		rand.Shuffle(len(s.cores), func(i, j int) { s.cores[i], s.cores[j] = s.cores[j], s.cores[i] })
	}
	return s
}

func (s *sizeCalls) rules() []seccomp.Rule {
	calls := []uint32{unix.SYS_SYSINFO}
	if len(s.cores) > 0 {
		calls = append(calls, unix.SYS_SCHED_GETAFFINITY)
		if !s.pinned { // else it is denied
			calls = append(calls, unix.SYS_SCHED_SETAFFINITY)
		}
	}
	return seccomp.Answer(seccomp.Ask, nil, calls...)
}

// shownCores returns the cores to pin the code to on gVisor, which only pretends to. Elsewhere it returns nil.
func shownCores(size limitview.Size) *unix.CPUSet {
	if !OnGVisor() || !size.HidesCores() {
		return nil
	}
	return firstCores(size.Cores())
}

func firstCores(n int) *unix.CPUSet {
	var set unix.CPUSet
	for core := range n {
		set.Set(core)
	}
	return &set
}

func (s *sizeCalls) answer(call seccomp.Held) {
	thread, answered := int(int32(call.Args[0])), false
	switch {
	case call.Call == unix.SYS_SYSINFO:
		answered = s.sysinfo(call)
	case thread < 0 || thread > 0 && MayReach(thread) != 0: // not one of the code's
	case call.Call == unix.SYS_SCHED_GETAFFINITY:
		answered = s.getAffinity(call, cmp.Or(thread, call.Thread))
	default:
		answered = s.setAffinity(call, cmp.Or(thread, call.Thread))
	}
	if !answered {
		call.Continue()
	}
}

func (s *sizeCalls) sysinfo(call seccomp.Held) bool {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // cannot fail
	shown := unix.Sysinfo_t{
		Uptime: machine.Uptime, Loads: machine.Loads, Procs: machine.Procs,
		Unit: 1, Totalram: uint64(s.size.Memory), Freeram: uint64(max(s.size.Memory-s.used.Load(), 0)),
	}
	if seccomp.Store(call, call.Args[0], &shown, math.MaxInt) == 0 {
		return false
	}
	call.Return(0, 0)
	return true
}

func (s *sizeCalls) getAffinity(call seccomp.Held, thread int) bool {
	var actual, shown unix.CPUSet
	length := int(uint32(call.Args[1]))
	if length%8 != 0 || 8*length < len(s.cores) || unix.SchedGetaffinity(thread, &actual) != nil {
		return false
	}
	for number, core := range s.cores {
		if actual.IsSet(core) {
			shown.Set(number)
		}
	}
	if shown.Count() == 0 { // the machine has taken those cores away
		shown = *firstCores(len(s.cores))
	}
	stored := seccomp.Store(call, call.Args[2], &shown, length)
	if stored == 0 {
		return false
	}
	call.Return(stored, 0)
	return true
}

// setAffinity lets a thread that asks for all of the sandbox's processors run on any core.
func (s *sizeCalls) setAffinity(call seccomp.Held, thread int) bool {
	var asked, actual unix.CPUSet
	if seccomp.Load(call, call.Args[2], &asked, int(uint32(call.Args[1]))) == 0 {
		return false
	}
	for number, core := range s.cores {
		if asked.IsSet(number) {
			actual.Set(core)
		}
	}
	if actual.Count() == len(s.cores) {
		actual = s.allowed
	}
	errno, _ := errors.AsType[unix.Errno](s.asOwnerOf(call.Thread, func() error { return unix.SchedSetaffinity(thread, &actual) }))
	call.Return(0, errno)
	return true
}
