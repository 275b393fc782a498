package service

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
)

func bare(machine account, tenants map[string]*config.Tenant) *Service {
	s := newService(&config.Config{Tenants: tenants}, slog.New(slog.DiscardHandler))
	s.admission.machine, s.admission.patience = machine, time.Second
	return s
}

func TestTheQueueServesTheTenantThatHoldsLeast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := bare(account{maxCount: 2}, nil)
		admit := func(name string) (func(), error) { return s.admission.admit(t.Context(), s.tenant(name), 1) }
		leave, _ := admit("hog")
		_, _ = admit("hog")
		outcomes := make(chan string, 3)
		for _, name := range []string{"hog", "hog", "late"} {
			go func() {
				if _, err := admit(name); err != nil {
					name += " " + string(Problem(err).Code)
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
		if _, err := s.admission.admit(t.Context(), small, 11); Problem(err).Code != api.ExceedsTemplate {
			t.Errorf("what can never fit: %v", err)
		}
		_, _ = s.admission.admit(t.Context(), small, 10)
		refused := make(chan error)
		go func() { _, err := s.admission.admit(t.Context(), small, 1); refused <- err }()
		synctest.Wait()
		begun := time.Now()
		if _, err := s.admission.admit(t.Context(), s.tenant("other"), 50); err != nil || time.Since(begun) > 0 {
			t.Errorf("the other tenant waited %s for %v", time.Since(begun), err)
		}
		if err := <-refused; Problem(err).Code != api.QuotaExceeded {
			t.Errorf("got %v", err)
		}
	})
}

func TestRateAndRequestsInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := bare(account{}, map[string]*config.Tenant{"slow": {Rate: 0.25}, "few": {MaxRequests: 1}})
		enter := func(name string, bytes int64) (func(), *api.Problem) {
			leave, err := s.Enter(Caller{Tenant: name}, bytes)
			if err != nil {
				return nil, Problem(err)
			}
			return leave, nil
		}
		_, first := enter("slow", 0)
		_, second := enter("slow", 0)
		if first != nil || second == nil || second.Code != api.RateLimited || second.RetryAfter != 4 {
			t.Fatalf("got %v, then %+v", first, second)
		}
		time.Sleep(4 * time.Second)
		if _, p := enter("slow", 0); p != nil {
			t.Errorf("after Retry-After: %v", p)
		}
		for name, bytes := range map[string]int64{"few": 0, "large": maxBuffered} {
			leave, _ := enter(name, bytes)
			_, full := enter(name, 1)
			leave()
			if _, free := enter(name, 1); full == nil || full.Code != api.QuotaExceeded || free != nil {
				t.Errorf("%s: got %v, then %v", name, full, free)
			}
		}
	})
}

func TestPacingBindsOnlyWhileAnotherTenantIsActive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := bare(account{}, nil)
		hog := s.tenant("hog")
		flood := func() time.Duration {
			begun := time.Now()
			for range cap(hog.turns) + 1 {
				if _, err := s.pace(context.Background(), hog); err != nil {
					t.Fatal(err)
				}
			}
			return time.Since(begun)
		}
		alone := flood()
		_, _ = s.Enter(Caller{Tenant: "quiet"}, 0)
		if shared := flood(); alone != 0 || shared != turnLength {
			t.Errorf("it waited %s alone and %s beside another", alone, shared)
		}
		time.Sleep(turnLength)
	})
}

func TestALoanIsRecalledOnlyIfThatMakesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, recalled := bare(account{maxMemory: 100}, map[string]*config.Tenant{"a": {MaxMemory: 100}}), false
		a := s.tenant("a")
		s.admission.lend(a, 10, func() { recalled = true })
		_, _ = s.admission.admit(t.Context(), a, 60)
		if _, err := s.admission.admit(t.Context(), a, 50); err == nil || recalled {
			t.Errorf("too much to fit: %v, recalled: %v", err, recalled)
		}
		if _, err := s.admission.admit(t.Context(), a, 40); err != nil || !recalled {
			t.Errorf("just enough: %v, recalled: %v", err, recalled)
		}
	})
}
