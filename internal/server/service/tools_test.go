package service

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/config"
)

func TestToolCallsWaitForTheTenantsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := bare(account{}, nil)
		hog := s.tenant("hog")
		for range cap(hog.turns) {
			hog.turns <- struct{}{}
		}
		sandbox := &Sandbox{service: s, tenant: hog}
		for name, set := range map[string]*Tools{"a session's": s.Tools("hog", ""), "a sandbox's": sandbox.NewTools()} {
			_, _ = s.Enter(Caller{Tenant: "quiet"})
			if _, err := set.Call(t.Context(), "unknown", nil); !errors.Is(err, ErrOverloaded) {
				t.Errorf("%s: got %v", name, err)
			}
		}
	})
}

// failingBackend fails each start with the error that it returns.
type failingBackend func() error

func (failingBackend) Name() string { return "failing" }
func (failingBackend) Capabilities() backend.Capabilities {
	return backend.Capabilities{Level: string(sable.LevelContainer), HostImage: true}
}
func (f failingBackend) Start(context.Context, *backend.Plan) (backend.Instance, error) {
	return nil, f()
}

func TestAToolCallAndTheStartOfItsSandboxShareOneTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held, errStart := bare(account{}, nil), 0, errors.New("no start")
		s.operator = func(*config.Request) (*SandboxConfig, error) {
			return &SandboxConfig{Backend: backend.Only(failingBackend(func() error {
				held = len(s.tenant("busy").turns)
				return errStart
			}))}, nil
		}
		s.tenant("busy").turns = make(chan struct{}, 2)
		s.tenant("other").lastSeen = time.Now()
		_, err := s.Tools("busy", "").Call(t.Context(), "run_command", []byte(`{"command": "true"}`))
		if !errors.Is(err, errStart) || held != 1 {
			t.Errorf("the start held %d turns: %v", held, err)
		}
	})
}
