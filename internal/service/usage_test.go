package service

import (
	"context"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
)

func TestUsageDoesNotWaitBehindASilentGuest(t *testing.T) {
	s := bare(account{}, nil)
	b := &Box{ctx: t.Context(), tenant: s.tenant("silent"), sandbox: new(sable.Sandbox)}
	s.boxes["id"] = b
	b.meter.mu.Lock() // as while Meter waits for that guest
	defer b.meter.mu.Unlock()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	answer := make(chan []*Sample, 1)
	go func() { answer <- s.Usage(ctx, Caller{Admin: true}, []api.Sandbox{{ID: "id"}}) }()
	select {
	case got := <-answer:
		if len(got) != 1 || got[0] != nil {
			t.Errorf("got %v", got)
		}
	case <-time.After(30 * time.Second):
		t.Error("it outlasts its context")
	}
}
