package sable

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/protocol"
)

// perishable makes sandboxes that go stale at once, and tells of each.
type perishable struct {
	*fakeBackend
	made chan struct{}
}

type stale struct{ backend.Instance }

func (p perishable) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	select {
	case p.made <- struct{}{}:
	default:
	}
	instance, err := p.fakeBackend.Start(ctx, plan)
	return stale{instance}, err
}

func (s stale) Info() backend.Info {
	info := s.Instance.Info()
	info.ShelfLife = time.Nanosecond
	return info
}

func TestAPoolReplacesWhatHasGoneStale(t *testing.T) {
	b := perishable{newFake("fake", LevelContainer), make(chan struct{}, 2)}
	b.serve = func(_ *protocol.Request, stream io.ReadWriteCloser) {
		_ = protocol.NewConn(stream, protocol.MaxHostFrame).Answer(protocol.Standby{}, nil)
	}
	pool, err := NewPool(t.Context(), backend.Only(b), Spec{}, PoolOptions{Size: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close() //nolint:errcheck // a fake cannot fail to be destroyed
	for range 2 {
		select {
		case <-b.made:
		case <-time.After(time.Minute):
			t.Fatal("the stale sandbox was kept")
		}
	}
	if b.destroyed.Load() == 0 {
		t.Error("the stale sandbox was not destroyed")
	}
}
