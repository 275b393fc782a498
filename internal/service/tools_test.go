package service

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sable/sable"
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

func TestAToolCallDoesNotHoldATurnWhileItsSandboxWaitsForOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held, errStart := bare(account{}, nil), 0, errors.New("no start")
		s.operator = func(*api.Setup) (*Blueprint, error) {
			return &Blueprint{Open: func(context.Context, sable.Backend, sable.Spec) (*sable.Sandbox, error) {
				held = len(s.tenant("busy").turns)
				return nil, errStart
			}}, nil
		}
		s.tenant("busy").turns = make(chan struct{}, 2)
		s.tenant("other").lastSeen = time.Now()
		_, err := s.Tools(Caller{Tenant: "busy"}, "").Call(t.Context(), "run_command", []byte(`{"command": "true"}`))
		if !errors.Is(err, errStart) || held != 1 {
			t.Errorf("the start held %d turns: %v", held, err)
		}
	})
}
