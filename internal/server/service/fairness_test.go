package service

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/sable/sable/internal/config"
)

const mib, gib = 1 << 20, 1 << 30

// admitted returns how many such sandboxes the tenant gets before it is refused.
func admitted(t *testing.T, s *Service, tenant string, d demand) (n int) {
	for ; ; n++ {
		if _, err := s.admission.admit(t.Context(), s.tenant(tenant), d); err != nil {
			return n
		}
	}
}

func withRealMemory(total int64) *Service {
	s := bare(account{maxMemory: overcommit * total}, nil)
	s.admission.byRealMemory, s.admission.real = true, realMemory{own: total, machine: total, ceiling: total - headroom(total)}
	return s
}

func TestOneTenantLeavesRoomForTheNext(t *testing.T) {
	for name, c := range map[string]struct {
		service     func() *Service
		demand      demand
		first, next int
	}{
		"few sandboxes": {func() *Service { return bare(account{maxCount: 10}, nil) }, demand{}, 5, 5},
		"few descriptors": {func() *Service {
			s := bare(account{}, nil)
			s.admission.maxDescriptors = 384
			return s
		}, demand{descriptors: 64}, 3, 3},
		"a small ceiling":           {func() *Service { return withRealMemory(gib) }, demand{memory: 512 * mib, memorySource: beneathCeiling}, 1, 1},
		"a large one that is empty": {func() *Service { return withRealMemory(8 * gib) }, demand{memory: 512 * mib, memorySource: beneathCeiling}, 32, 32},
		"no ceiling":                {func() *Service { return withRealMemory(8 * gib) }, demand{memory: 512 * mib, memorySource: besideServer}, 3, 3},
		"no ceiling, and small":     {func() *Service { return withRealMemory(gib) }, demand{memory: 512 * mib, memorySource: besideServer}, 1, 1},
		"docker":                    {func() *Service { return withRealMemory(8 * gib) }, demand{memory: 512 * mib, memorySource: inDocker}, 5, 5},
		"another machine":           {func() *Service { return withRealMemory(gib) }, demand{memory: 512 * mib, memorySource: elsewhere}, 4, 4},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := c.service()
			if first, next := admitted(t, s, "first", c.demand), admitted(t, s, "next", c.demand); first != c.first || next != c.next {
				t.Errorf("%s: they got %d and %d, want %d and %d", name, first, next, c.first, c.next)
			}
		})
	}
}

func TestAFullCeilingAdmitsOnlyWithinAShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, d := withRealMemory(8*gib), demand{memory: 512 * mib, memorySource: beneathCeiling}
		_, _ = s.admission.admit(t.Context(), s.tenant("hog"), d)
		s.admission.noteMemory(7*gib, 6500*mib, map[string]int64{"hog": 6400 * mib, "modest": 100 * mib})
		if hog, modest := admitted(t, s, "hog", d), admitted(t, s, "modest", d); hog != 0 || modest < 2 {
			t.Errorf("the hog got %d more, and the modest tenant %d", hog, modest)
		}
	})
}

func TestTheVictimIsOverItsShare(t *testing.T) {
	s := bare(account{maxMemory: 32 * gib}, map[string]*config.Tenant{"small": {MaxMemory: gib}, "large": {MaxMemory: 32 * gib}})
	held := map[string]int64{"small": gib, "large": 4 * gib, "plain": 3 * gib}
	if got := byNeed(held, s.weights(held)); !slices.Equal(got, []string{"small", "large", "plain"}) {
		t.Errorf("got %s", got)
	}
	// The hog may have only what is free. The others may also have what the hog holds beyond them.
	held = map[string]int64{"idle": 20, "modest": 380, "hog": 550}
	if got := fairBounds(1000, held, s.weights(held)); !maps.Equal(got, map[string]int64{"idle": 333, "modest": 490, "hog": 600}) {
		t.Errorf("got %v", got)
	}
}
