package service

import (
	"testing"
	"testing/synctest"

	"github.com/sable/sable/internal/api"
)

func TestToolCallsWaitForTheTenantsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := bare(account{}, nil)
		hog := s.tenant("hog")
		for range cap(hog.turns) {
			hog.turns <- struct{}{}
		}
		box := &Box{service: s, tenant: hog}
		for name, set := range map[string]*Tools{"a session's": s.Tools(Caller{Tenant: "hog"}, ""), "a sandbox's": box.Tools()} {
			_, _ = s.Enter(Caller{Tenant: "quiet"}, 0)
			if _, err := set.Call(t.Context(), "unknown", nil); err == nil || Problem(err).Code != api.Overloaded {
				t.Errorf("%s: got %v", name, err)
			}
		}
	})
}
