package sable

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// perishable makes sandboxes that go stale at once, and tells of each.
type perishable struct {
	*fakeWall
	made chan struct{}
}

type stale struct{ wall.Instance }

func (p perishable) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	select {
	case p.made <- struct{}{}:
	default:
	}
	instance, err := p.fakeWall.Start(ctx, plan)
	return stale{instance}, err
}

func (s stale) Info() wall.Info {
	info := s.Instance.Info()
	info.ShelfLife = time.Nanosecond
	return info
}

func TestAPoolReplacesWhatHasGoneStale(t *testing.T) {
	backend := perishable{newFake("fake", LevelContainer), make(chan struct{}, 2)}
	backend.serve = func(_ *wire.Request, stream io.ReadWriteCloser) {
		_ = wire.NewConn(stream, wire.MaxHostFrame).Answer(wire.Standby{}, nil)
	}
	pool, err := NewPool(t.Context(), wall.Only(backend), Spec{}, PoolOptions{Size: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close() //nolint:errcheck // a fake cannot fail to be destroyed
	for range 2 {
		select {
		case <-backend.made:
		case <-time.After(time.Minute):
			t.Fatal("the stale sandbox was kept")
		}
	}
	if backend.destroyed.Load() == 0 {
		t.Error("the stale sandbox was not destroyed")
	}
}
