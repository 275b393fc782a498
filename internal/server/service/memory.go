package service

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sable/sable/internal/base/cgroup"
)

const (
	// fillRate is about how fast sandboxes can take memory or disk, in bytes a second. It sets how often each is read.
	fillRate = 4 << 30
	// releaseTimeout bounds the wait for the kernel to free what an ended sandbox held.
	releaseTimeout = 2 * time.Second
	// poolGrace is how long pools get to free their memory before a sandbox is ended.
	poolGrace    = 500 * time.Millisecond
	shortestPoll = 10 * time.Millisecond
)

// headroom is the memory that is kept from sandboxes, for the server to grow into between two readings.
func headroom(total int64) int64 { return min(max(total/16, 32<<20), total/4, 1<<30) }

// timeToFill is how long that many bytes would last, within the bounds of a poll.
func timeToFill(bytes int64, longest time.Duration) time.Duration {
	return min(max(time.Duration(float64(bytes)/fillRate*float64(time.Second)), shortestPoll), longest)
}

// setUpMemory fits admission to the memory that sandboxes will draw on, and puts a ceiling around them if it can.
func (s *Service) setUpMemory(ctx context.Context) {
	a, chosen := &s.admission, s.config.Server.MaxMemory
	a.real = realMemory{own: cgroup.OwnMemory().Total, machine: cgroup.MachineMemory()}
	a.byRealMemory = chosen == 0 && a.real.own != 0
	local := slices.ContainsFunc(slices.Collect(maps.Values(s.templates)), func(t *template) bool { return memorySourceOf(t.source.Backend) == besideServer })
	if !local {
		a.machine.maxMemory = cmp.Or(chosen, overcommit*a.real.machine)
		return
	}
	a.machine.maxMemory = cmp.Or(chosen, overcommit*a.real.own)
	var err error
	if s.ceiling, err = cgroup.OpenServerCeiling(ctx, startScope); err != nil {
		s.log.Warn("sandboxes have no common ceiling, so by default only as many are admitted as fit at their fullest; under systemd, give the server's unit Delegate=yes", "error", err)
		return
	}
	s.checkMemory()
	s.log.Info("sandboxes share one ceiling", "memory", roughly(a.real.ceiling))
	s.poll(s.checkMemory)
}

// checkMemory moves the ceiling to what the server and its neighbours leave, ends a
// sandbox if it is reached, and returns when to look again.
//
// Memory can fill between two readings, so there are three thresholds. At the first, this
// function ends a sandbox; it has ended the pools before that. A little above it, the
// kernel stops a tenant that has grown past its share, and no other. Above that, every tenant waits.
func (s *Service) checkMemory() time.Duration {
	used, stalled := s.ceiling.Used()
	own := cgroup.OwnMemory()
	// Sandboxes keep an eighth of the memory, however much other processes take.
	limit := max(min(used+own.Available, own.Total)-headroom(own.Total), own.Total/8)
	if change := limit - s.ceilingLimit; max(change, -change) > limit/128 {
		s.ceiling.SetLimit(limit + headroom(own.Total)/2)
		s.ceilingLimit, stalled = limit, stalled && change < 0
	}
	var tenants map[string]int64
	if stalled || used > limit/4 {
		tenants = s.ceiling.Tenants()
	}
	// The tenants' figures include memory of the kernel's, some of which is only a cache.
	kernel := -used
	for _, held := range tenants {
		kernel += held
	}
	needed := min(max(kernel, 0), limit/16)
	s.ceiling.LimitTenants(fairBounds(limit+max(kernel, 0)-needed, tenants, s.weights(tenants)))
	s.admission.noteMemory(limit, used+needed, tenants)
	s.Metrics.MemoryCeiling.WithLabelValues("").Set(float64(limit))
	s.Metrics.MemoryUsed.WithLabelValues("").Set(float64(used + needed))

	left := limit - min(limit/32, 256<<20) - used - needed
	if (stalled || left < limit/8) && s.admission.revokePools() {
		s.poolsRevoked = time.Now()
	}
	if len(tenants) > 0 && (stalled || left < 0 && time.Since(s.poolsRevoked) > poolGrace) {
		s.relieveMemory(limit, used, tenants)
	}
	return timeToFill(left, 250*time.Millisecond)
}

// relieveMemory ends the largest sandbox of the tenant that is furthest over its share.
func (s *Service) relieveMemory(limit, used int64, tenants map[string]int64) {
	kept := s.keptForSandboxes()
	all := maps.Clone(tenants)
	for sb, bytes := range kept {
		if _, beneath := all[sb.tenant.name]; beneath {
			all[sb.tenant.name] += bytes
		}
	}
	order := byNeed(all, s.weights(all))
	t := s.tenant(order[len(order)-1])
	var victim *Sandbox
	var size int64
	for id, held := range s.ceiling.Sandboxes(t.name) {
		if sb, err := s.Sandbox(Caller{Tenant: t.name}, id); err == nil && held+kept[sb] >= size+kept[victim] {
			victim, size = sb, held
		}
	}
	if victim == nil {
		return // it has only sandboxes that are starting or ending
	}
	victim.abort(reasonMemory, fmt.Sprintf("the server ran out of memory, and your sandboxes held %s of the %s that all tenants share, which is over your share, so this sandbox was ended",
		roughly(all[t.name]), roughly(limit)))
	if kept[victim] > size {
		<-victim.gone
		debug.FreeOSMemory()
	}
	// Until the kernel has freed it, another reading would cost a second sandbox.
	for deadline := time.Now().Add(releaseTimeout); time.Now().Before(deadline); time.Sleep(shortestPoll) {
		// Others may take what is freed at once, so the tenant's own figure counts too.
		now, _ := s.ceiling.Used()
		held, present := s.ceiling.Tenants()[t.name]
		if now <= used-size/2 || present && held <= tenants[t.name]-size/2 {
			return
		}
	}
}

// keptForSandboxes returns about how much of its own memory the server spends on each sandbox's
// background commands. That lowers the ceiling for everyone, so it counts toward the tenant's share.
func (s *Service) keptForSandboxes() map[*Sandbox]int64 {
	kept := map[*Sandbox]int64{}
	for _, sb := range s.allSandboxes() {
		for _, c := range sb.Commands() {
			c.mu.Lock()
			kept[sb] += 4 * int64(c.size) // once more in its result, and as much again until it is collected
			c.mu.Unlock()
		}
	}
	return kept
}

// abort ends the sandbox at once, without telling its guest, which may be unable to answer.
func (sb *Sandbox) abort(reason, detail string) {
	why := endedBy(Caller{}, reason, detail)
	sb.end(why)
	sb.sandbox.Abort(why.Closure)
}

// poll calls check, and again after the time that it returns, until the last sandbox is gone.
func (s *Service) poll(check func() time.Duration) {
	s.pollers.Go(func() {
		for {
			select {
			case <-time.After(check()):
			case <-s.emptied.Done():
				return
			}
		}
	})
}
