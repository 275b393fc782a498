package service

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/config/quantity"
	"github.com/sable/sable/internal/server/metrics"
)

const (
	defaultMachineSandboxes = 1024
	defaultQueueTimeout     = 2 * time.Second
	// overcommit is the default ratio of memory limits to memory. Most sandboxes
	// use a small part of their limit, and checkFair goes by what they do use.
	overcommit = 4
)

// account is what a tenant or the machine holds. A maximum of 0 is no bound.
type account struct {
	count, maxCount   int
	memory, maxMemory int64

	// These leave pools out.
	descriptors int
	// Of the sandboxes that no ceiling holds: the sum of their limits, and of all that they can take.
	uncapped, uncappedMost int64
}

func (a *account) full() bool { return a.maxCount != 0 && a.count >= a.maxCount }

func (a *account) hasMemory(memory int64) bool {
	return a.maxMemory == 0 || a.memory+memory <= a.maxMemory
}

func (a *account) fits(memory int64) bool { return !a.full() && a.hasMemory(memory) }

// admission decides who gets the next sandbox. A tenant's requests keep their
// order; between tenants, the one that holds the fewest sandboxes goes first. The queue is
// bounded by each tenant's quota of requests in progress.
type admission struct {
	timeout        time.Duration
	metrics        *metrics.Set
	maxDescriptors int  // 0 for no bound
	byRealMemory   bool // false if the operator has said how much to admit

	reclaim    func(roomRequest) bool // ends one abandoned sandbox, if there is any
	reclaiming chan struct{}          // held meanwhile, so that no more end than are needed

	mu           sync.Mutex
	real         realMemory
	machine      account
	queue        []*waiter
	reservations []*reservation
}

type waiter struct {
	tenant *tenant
	demand
	admitted chan struct{}
}

// roomRequest says whose abandoned sandboxes a waiter may displace.
type roomRequest struct {
	tenant     *tenant
	fromOthers bool // it is within its own quota and share
	lastResort bool // it is about to be refused
}

// reservation is a pool's memory, which is revoked when a request needs it.
type reservation struct {
	tenant *tenant
	demand
	revoke func()
}

// reserve sets memory aside until leave, if that leaves room for a sandbox as large. It calls revoke when the reservation ends.
func (a *admission) reserve(t *tenant, d demand, revoke func()) (leave func(), fits bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.machine.hasMemory(2*d.memory) || !t.account.hasMemory(2*d.memory) || !a.hasRoomToReserve(d) {
		return nil, false
	}
	r := &reservation{t, d, revoke}
	a.reservations = append(a.reservations, r)
	a.chargeMemory(t, d.memory)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.revoke(func(other *reservation) bool { return other == r })
		a.dispatch()
	}, true
}

// revoke ends the newest reservation that matches, and reports whether there was one.
func (a *admission) revoke(matches func(*reservation) bool) bool {
	for i, r := range slices.Backward(a.reservations) {
		if matches(r) {
			a.reservations = slices.Delete(a.reservations, i, i+1)
			a.chargeMemory(r.tenant, -r.memory)
			r.revoke()
			return true
		}
	}
	return false
}

// revokePools ends the pools beneath the ceiling, and reports whether there were any.
func (a *admission) revokePools() (found bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.revoke(func(r *reservation) bool { return r.memorySource == beneathCeiling }) {
		found = true
	}
	return found
}

// noteMemory takes a reading of the ceiling, which may let a waiter in.
func (a *admission) noteMemory(ceiling, used int64, tenants map[string]int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.real.ceiling, a.real.used, a.real.tenants = ceiling, used, tenants
	a.dispatch()
}

// makeRoom reports whether memory fits in an account, once the reservations that match have been revoked as needed.
// If all of them would not be enough, none is.
func (a *admission) makeRoom(in *account, memory int64, matches func(*reservation) bool) bool {
	reserved := int64(0)
	for _, r := range a.reservations {
		if matches(r) {
			reserved += r.memory
		}
	}
	for enough := in.fits(memory - reserved); enough && !in.hasMemory(memory); {
		a.revoke(matches)
	}
	return in.fits(memory)
}

// admit reserves what a sandbox asks for until leave.
func (a *admission) admit(ctx context.Context, t *tenant, d demand) (leave func(), err error) {
	for _, most := range []int64{t.account.maxMemory, a.machine.maxMemory} {
		if most != 0 && d.memory > most {
			return nil, errdefs.Classf(config.ErrExceedsTemplate, "a sandbox of %s can never fit in the %s that you may use; lower {Limits.Memory}, or ask the operator to raise max_memory",
				quantity.FormatSize(d.memory), roughly(most))
		}
	}
	w := &waiter{t, d, make(chan struct{})}
	a.mu.Lock()
	a.queue = append(a.queue, w)
	a.dispatch()
	a.mu.Unlock()

	queued := a.metrics.Queued.WithLabelValues(t.name)
	queued.Inc()
	defer queued.Dec()
	a.displace(ctx, w, false)
	select {
	case <-w.admitted:
	case <-time.After(a.timeout):
		a.displace(ctx, w, true)
	case <-ctx.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.Index(a.queue, w); i >= 0 {
		a.queue = slices.Delete(a.queue, i, i+1)
		if err = ctx.Err(); err == nil {
			err = a.refusal(w)
		}
		a.dispatch()
		return nil, err
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.charge(w, -1)
		a.dispatch()
	}, nil
}

// displace ends abandoned sandboxes until w is admitted, or there are none.
func (a *admission) displace(ctx context.Context, w *waiter, lastResort bool) {
	for again := true; again; {
		select {
		case a.reclaiming <- struct{}{}:
		case <-w.admitted:
			return
		case <-ctx.Done():
			return
		}
		a.mu.Lock()
		own := &w.tenant.account
		waiting, withinShare := slices.Contains(a.queue, w), own.fits(w.memory) && (own.count == 0 || a.checkFair(w) == nil)
		a.mu.Unlock()
		again = waiting && a.reclaim(roomRequest{w.tenant, withinShare, lastResort})
		<-a.reclaiming
	}
}

func (a *admission) charge(w *waiter, n int) {
	for _, in := range []*account{&a.machine, &w.tenant.account} {
		in.count += n
		in.descriptors += n * w.descriptors
		if w.memorySource.uncapped() {
			in.uncapped += int64(n) * w.memory
			in.uncappedMost += int64(n) * w.most()
		}
	}
	a.metrics.Sandboxes.WithLabelValues(w.tenant.name).Add(float64(n))
	a.chargeMemory(w.tenant, int64(n)*w.memory)
}

func (a *admission) chargeMemory(t *tenant, memory int64) {
	a.machine.memory += memory
	t.account.memory += memory
	a.metrics.MemoryReserved.WithLabelValues(t.name).Add(float64(memory))
}

// dispatch admits all that can be. If the machine has no room for the one whose
// turn it is, no other passes it, or small requests could starve a large one.
func (a *admission) dispatch() {
	for len(a.queue) > 0 {
		best, seen := -1, map[*tenant]bool{}
		for i, w := range a.queue {
			t := w.tenant
			if seen[t] {
				continue
			}
			seen[t] = true
			fits := a.checkFair(w) == nil && a.makeRoom(&t.account, w.memory, func(r *reservation) bool { return r.tenant == t })
			if fits && (best < 0 || t.account.count < a.queue[best].tenant.account.count) {
				best = i
			}
		}
		if best < 0 || !a.makeRoom(&a.machine, a.queue[best].memory, func(*reservation) bool { return true }) {
			return
		}
		a.charge(a.queue[best], 1)
		a.revokeUncapped(a.queue[best].memorySource)
		close(a.queue[best].admitted)
		a.queue = slices.Delete(a.queue, best, best+1)
	}
}

func (a *admission) refusal(w *waiter) error {
	switch own := &w.tenant.account; {
	case own.full():
		return errdefs.Classf(ErrQuota, "you are at your quota of sandboxes, which is %d; destroy one, or ask the operator to raise max_sandboxes", own.maxCount)
	case !own.fits(w.memory):
		return errdefs.Classf(ErrQuota, "your sandboxes hold %s of your memory quota of %s; destroy one, lower {Limits.Memory}, or ask the operator to raise max_memory",
			quantity.FormatSize(own.memory), quantity.FormatSize(own.maxMemory))
	}
	if err := a.checkFair(w); err != nil {
		return err
	}
	return errdefs.Classf(ErrOverloaded, "the machine has no room for another sandbox; try again shortly")
}
