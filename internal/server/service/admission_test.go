package service

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sable/sable/internal/config"
)

func bare(machine account, tenants map[string]*config.Tenant) *Service {
	s := newService(&config.Config{Tenants: tenants}, slog.New(slog.DiscardHandler))
	s.admission.machine, s.admission.timeout = machine, time.Second
	return s
}

func TestTheQueueServesTheTenantThatHoldsLeast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := bare(account{maxCount: 2}, map[string]*config.Tenant{"hog": {MaxSandboxes: 9}})
		admit := func(name string) (func(), error) {
			return s.admission.admit(t.Context(), s.tenant(name), demand{memory: 1})
		}
		leave, _ := admit("hog")
		_, _ = admit("hog")
		outcomes := make(chan string, 3)
		for _, name := range []string{"hog", "hog", "late"} {
			go func() {
				if _, err := admit(name); errors.Is(err, ErrOverloaded) {
					name += " overloaded"
				} else if err != nil {
					name += " " + err.Error()
				}
				outcomes <- name
			}()
			synctest.Wait()
		}
		leave()
		if got := [3]string{<-outcomes, <-outcomes, <-outcomes}; got != [3]string{"late", "hog overloaded", "hog overloaded"} {
			t.Errorf("got %q", got)
		}
		if a := &s.admission; len(a.queue) != 0 || a.machine.count != 2 {
			t.Errorf("%d wait, and %d are counted", len(a.queue), a.machine.count)
		}
	})
}

func TestATenantAtItsQuotaHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := bare(account{maxMemory: 100}, map[string]*config.Tenant{"small": {MaxMemory: 10}})
		small := s.tenant("small")
		if _, err := s.admission.admit(t.Context(), small, demand{memory: 11}); !errors.Is(err, config.ErrExceedsTemplate) {
			t.Errorf("what can never fit: %v", err)
		}
		_, _ = s.admission.admit(t.Context(), small, demand{memory: 10})
		refused := make(chan error)
		go func() { _, err := s.admission.admit(t.Context(), small, demand{memory: 1}); refused <- err }()
		synctest.Wait()
		begun := time.Now()
		if _, err := s.admission.admit(t.Context(), s.tenant("other"), demand{memory: 50}); err != nil || time.Since(begun) > 0 {
			t.Errorf("the other tenant waited %s for %v", time.Since(begun), err)
		}
		if err := <-refused; !errors.Is(err, ErrQuota) {
			t.Errorf("got %v", err)
		}
	})
}

func TestRateAndRequestsInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := bare(account{}, map[string]*config.Tenant{"slow": {Rate: 0.25}, "few": {MaxRequests: 1}})
		enter := func(name string) (func(), error) { return s.Enter(Caller{Tenant: name}) }
		buffer := func(name string) (func(), error) { return s.Buffer(Caller{Tenant: name}, maxBuffered/2+1) }
		_, first := enter("slow")
		_, second := enter("slow")
		if limited, ok := errors.AsType[*RateError](second); first != nil || !ok || limited.RetryAfter != 4*time.Second {
			t.Fatalf("got %v, then %+v", first, second)
		}
		time.Sleep(4 * time.Second)
		if _, p := enter("slow"); p != nil {
			t.Errorf("after Retry-After: %v", p)
		}
		for name, take := range map[string]func(string) (func(), error){"few": enter, "large": buffer} {
			leave, _ := take(name)
			_, full := take(name)
			leave()
			if _, free := take(name); !errors.Is(full, ErrQuota) || free != nil {
				t.Errorf("%s: got %v, then %v", name, full, free)
			}
		}
	})
}

func TestTheFairQueueBindsOnlyWhileAnotherTenantIsActive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := bare(account{}, nil)
		hog := s.tenant("hog")
		flood := func() time.Duration {
			begun := time.Now()
			for range cap(hog.turns) + 1 {
				if _, err := s.takeTurn(context.Background(), hog); err != nil {
					t.Fatal(err)
				}
			}
			return time.Since(begun)
		}
		alone := flood()
		_, _ = s.Enter(Caller{Tenant: "quiet"})
		if shared := flood(); alone != 0 || shared != turnLength {
			t.Errorf("it waited %s alone and %s beside another", alone, shared)
		}
		time.Sleep(turnLength)
	})
}

func TestALoanIsRecalledOnlyIfThatMakesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, revoked := bare(account{maxMemory: 100}, map[string]*config.Tenant{"a": {MaxMemory: 100}}), false
		a := s.tenant("a")
		s.admission.reserve(a, demand{memory: 10}, func() { revoked = true })
		_, _ = s.admission.admit(t.Context(), a, demand{memory: 60})
		if _, err := s.admission.admit(t.Context(), a, demand{memory: 50}); err == nil || revoked {
			t.Errorf("too much to fit: %v, recalled: %v", err, revoked)
		}
		if _, err := s.admission.admit(t.Context(), a, demand{memory: 40}); err != nil || !revoked {
			t.Errorf("just enough: %v, recalled: %v", err, revoked)
		}
	})
}
