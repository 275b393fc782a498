package service

import (
	"context"
	"testing"
	"time"

	"github.com/sable/sable"
)

func TestUsageDoesNotWaitBehindASilentGuest(t *testing.T) {
	s := bare(account{}, nil)
	sb := &Sandbox{ctx: t.Context(), tenant: s.tenant("silent"), sandbox: new(sable.Sandbox)}
	sb.meter.mu.Lock() // as while the sampler waits for that guest
	defer sb.meter.mu.Unlock()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	answer := make(chan []*Sample, 1)
	go func() { answer <- SampleAll(ctx, []*Sandbox{sb}) }()
	select {
	case got := <-answer:
		if len(got) != 1 || got[0] != nil {
			t.Errorf("got %v", got)
		}
	case <-time.After(30 * time.Second):
		t.Error("it outlasts its context")
	}
}
