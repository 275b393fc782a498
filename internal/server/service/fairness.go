package service

import (
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config/quantity"
)

// Quotas count limits, and most sandboxes use a small part of theirs. The checks
// here go by what the machine really has, and keep a part of it from each tenant.
// All need admission.mu.

// realMemory is the memory that the server has, in bytes.
type realMemory struct {
	own, machine int64 // the server's cgroup's, and the whole machine's; these never change
	// These are the latest reading of the ceiling.
	ceiling, used int64
	tenants       map[string]int64 // nil while under a quarter of the ceiling is used
}

func (m *realMemory) of(p memorySource) int64 {
	if p == inDocker {
		return m.machine
	}
	return m.own
}

// roughly formats a size in whole MiB, for a message.
func roughly(bytes int64) string { return quantity.FormatSize(max(bytes>>20, 1) << 20) }

// checkFair returns why the waiter must wait, though it may be within its quota, or nil.
func (a *admission) checkFair(w *waiter) error {
	t, own := w.tenant, &w.tenant.account
	switch most := a.machine.maxCount; {
	case own.count == 0:
	case t.entry.MaxSandboxes == 0 && most != 0 && own.count >= most/2:
		return errdefs.Classf(ErrOverloaded, "you hold half of the server's %d sandboxes, and the rest are kept for others; destroy one, or ask the operator to set your max_sandboxes", most)
	case a.maxDescriptors != 0 && (own.descriptors+w.descriptors > a.maxDescriptors/2 || a.machine.descriptors+w.descriptors > a.maxDescriptors):
		return errdefs.Classf(ErrOverloaded, "the server may open too few files to give you another sandbox; destroy one, or ask the operator to raise its `ulimit -n`")
	}
	if !a.byRealMemory || a.hasRealMemory(t, w.demand) {
		return nil
	}
	return errdefs.Classf(ErrOverloaded, "the server has %s of memory, and too little is left for a sandbox that can take %s with its guest and scratch space; destroy one, lower {Limits.Memory}, or try again shortly",
		roughly(a.real.of(w.memorySource)), roughly(w.most()))
}

func (a *admission) hasRealMemory(t *tenant, d demand) bool {
	m, all, own := &a.real, &a.machine, &t.account
	switch {
	case d.memorySource == elsewhere:
		return true
	case d.memorySource == beneathCeiling:
		// A tenant within its share always gets in. If memory then runs out, one that is over its share loses a sandbox.
		if own.count == 0 || m.used+all.uncappedMost+d.most() <= m.ceiling {
			return true
		}
		return m.tenants != nil && m.tenants[t.name]+d.most() <= m.ceiling/int64(max(len(m.tenants), 2))
	case own.uncapped == 0:
		// On a small machine the guests' allowances alone would keep a second tenant out.
		return all.uncapped == 0 || m.used+all.uncapped+d.memory <= m.of(d.memorySource)
	}
	// The server cannot choose which sandbox to end here, so all must fit at their fullest.
	room := m.of(d.memorySource) - headroom(m.of(d.memorySource))
	return m.used+all.uncappedMost+d.most() <= room && (t.entry.MaxMemory != 0 || own.uncappedMost+d.most() <= room/2)
}

// hasRoomToReserve reports whether a pool would leave the real memory and the descriptors that requests need.
func (a *admission) hasRoomToReserve(d demand) bool {
	descriptors := d.descriptors
	for _, r := range a.reservations {
		descriptors += r.descriptors
	}
	switch {
	case a.maxDescriptors != 0 && descriptors > a.maxDescriptors/4:
		return false
	case !a.byRealMemory || d.memorySource == elsewhere:
		return true
	case d.memorySource == beneathCeiling: // where what a pool takes is measured
		return a.real.used+max(d.memory, a.real.ceiling/4) <= a.real.ceiling
	}
	return a.uncappedWithReservations()+2*d.memory <= a.real.of(d.memorySource)
}

func (a *admission) uncappedWithReservations() int64 {
	total := a.machine.uncappedMost
	for _, r := range a.reservations {
		if r.memorySource.uncapped() {
			total += r.memory
		}
	}
	return total
}

// revokeUncapped ends pools until they and the sandboxes that no ceiling holds fit in that memory.
func (a *admission) revokeUncapped(p memorySource) {
	for a.byRealMemory && p.uncapped() && a.uncappedWithReservations() > a.real.of(p) {
		if !a.revoke(func(r *reservation) bool { return r.memorySource.uncapped() }) {
			return
		}
	}
}
