package service

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable/internal/amount"
	"github.com/sable/sable/internal/api"
)

const (
	defaultMachineSandboxes = 1024
	defaultQueueTimeout     = 2 * time.Second
	// overcommit is the default ratio of memory limits to memory. Most
	// sandboxes use a small part of their limit.
	overcommit = 4
)

// machineMemory is 0, for no bound, where sandboxes do not run on this kernel.
func machineMemory() int64 {
	var kib int64
	info, _ := os.ReadFile("/proc/meminfo")
	_, _ = fmt.Sscanf(string(info), "MemTotal: %d", &kib)
	return kib >> 10 << 20
}

// account is what a tenant or the machine holds. A maximum of 0 is no bound.
type account struct {
	count, maxCount   int
	memory, maxMemory int64
}

func (a *account) full() bool { return a.maxCount != 0 && a.count >= a.maxCount }

func (a *account) hasMemory(memory int64) bool {
	return a.maxMemory == 0 || a.memory+memory <= a.maxMemory
}

func (a *account) fits(memory int64) bool { return !a.full() && a.hasMemory(memory) }

// admission decides who gets the next sandbox. A tenant's requests keep their
// order; between tenants, the one that holds the fewest goes first. The queue is
// bounded by each tenant's quota of requests in progress.
type admission struct {
	patience time.Duration
	stats    *stats

	mu      sync.Mutex
	machine account
	queue   []*waiter
	loans   []*loan
}

type waiter struct {
	tenant   *tenant
	memory   int64
	admitted chan struct{}
}

// loan is memory that is held only while no request needs it.
type loan struct {
	tenant *tenant
	memory int64
	recall func()
}

// lend reserves memory, if that leaves room for a sandbox as large, until leave or recall is called.
func (a *admission) lend(t *tenant, memory int64, recall func()) (leave func(), fits bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.machine.hasMemory(2*memory) || !t.account.hasMemory(2*memory) {
		return nil, false
	}
	l := &loan{t, memory, recall}
	a.loans = append(a.loans, l)
	a.chargeMemory(t, memory)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.recall(func(other *loan) bool { return other == l })
		a.dispatch()
	}, true
}

// recall ends the newest loan that matches.
func (a *admission) recall(matches func(*loan) bool) {
	for i, l := range slices.Backward(a.loans) {
		if matches(l) {
			a.loans = slices.Delete(a.loans, i, i+1)
			a.chargeMemory(l.tenant, -l.memory)
			l.recall()
			return
		}
	}
}

// makeRoom reports whether memory fits in an account, once the loans that match have been recalled as needed.
// If all of them would not be enough, none is.
func (a *admission) makeRoom(in *account, memory int64, matches func(*loan) bool) bool {
	lent := int64(0)
	for _, l := range a.loans {
		if matches(l) {
			lent += l.memory
		}
	}
	for enough := in.fits(memory - lent); enough && !in.hasMemory(memory); {
		a.recall(matches)
	}
	return in.fits(memory)
}

// admit reserves a sandbox with that much memory until leave.
func (a *admission) admit(ctx context.Context, t *tenant, memory int64) (leave func(), err error) {
	for _, most := range []int64{t.account.maxMemory, a.machine.maxMemory} {
		if most != 0 && memory > most {
			return nil, api.ExceedsTemplate.Errorf("a sandbox of %s can never fit in the %s that you may use; lower limits.memory, or ask the operator to raise max_memory",
				amount.FormatSize(memory), amount.FormatSize(most))
		}
	}
	w := &waiter{t, memory, make(chan struct{})}
	a.mu.Lock()
	a.queue = append(a.queue, w)
	a.dispatch()
	a.mu.Unlock()

	a.stats.queued.Add(1, t.name)
	defer a.stats.queued.Add(-1, t.name)
	select {
	case <-w.admitted:
	case <-time.After(a.patience):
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

func (a *admission) charge(w *waiter, n int) {
	a.machine.count += n
	w.tenant.account.count += n
	a.stats.sandboxes.Add(float64(n), w.tenant.name)
	a.chargeMemory(w.tenant, int64(n)*w.memory)
}

func (a *admission) chargeMemory(t *tenant, memory int64) {
	a.machine.memory += memory
	t.account.memory += memory
	a.stats.memory.Add(float64(memory), t.name)
}

// dispatch admits all that can be. If the machine has no room for the one whose
// turn it is, no other passes it, or small requests could starve a large one.
func (a *admission) dispatch() {
	for len(a.queue) > 0 {
		best, seen := -1, map[*tenant]bool{}
		for i, w := range a.queue {
			if t := w.tenant; !seen[t] {
				seen[t] = true
				if a.makeRoom(&t.account, w.memory, func(l *loan) bool { return l.tenant == t }) && (best < 0 || t.account.count < a.queue[best].tenant.account.count) {
					best = i
				}
			}
		}
		if best < 0 || !a.makeRoom(&a.machine, a.queue[best].memory, func(*loan) bool { return true }) {
			return
		}
		a.charge(a.queue[best], 1)
		close(a.queue[best].admitted)
		a.queue = slices.Delete(a.queue, best, best+1)
	}
}

func (a *admission) refusal(w *waiter) error {
	switch own := &w.tenant.account; {
	case own.full():
		return api.QuotaExceeded.Errorf("you are at your quota of sandboxes, which is %d; destroy one, or ask the operator to raise max_sandboxes", own.maxCount)
	case !own.fits(w.memory):
		return api.QuotaExceeded.Errorf("your sandboxes hold %s of your memory quota of %s; destroy one, lower limits.memory, or ask the operator to raise max_memory",
			amount.FormatSize(own.memory), amount.FormatSize(own.maxMemory))
	}
	return api.Overloaded.Errorf("the machine has no room for another sandbox; try again shortly")
}
