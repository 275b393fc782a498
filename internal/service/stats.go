package service

import (
	"context"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/metrics"
)

type stats struct {
	sandboxes, memory, queued, start, ended, calls *metrics.Family
}

func newStats(r *metrics.Registry) stats {
	return stats{
		sandboxes: r.New("gauge", "sable_sandboxes", "Sandboxes that are admitted."),
		memory:    r.New("gauge", "sable_memory_reserved_bytes", "The sum of their memory limits."),
		queued:    r.New("gauge", "sable_sandboxes_queued", "Requests that wait for admission."),
		start:     r.New("histogram", "sable_sandbox_start_seconds", "Time to make a sandbox, once admitted.", "template"),
		ended:     r.New("counter", "sable_sandboxes_ended_total", "Sandboxes that have ended.", "reason"),
		calls:     r.New("counter", "sable_calls_total", "Scripts, cells and commands that have ended.", "status"),
	}
}

// counting counts calls by whichever skin they come.
type counting struct {
	next  sable.Recorder
	calls *metrics.Family
}

func (c counting) Record(ctx context.Context, e *sable.Event) error {
	if e.Kind == sable.EventResult {
		status := "failed"
		if e.Result != nil {
			status = string(e.Result.Status)
		}
		c.calls.Add(1, e.Tenant, status)
	}
	if c.next == nil {
		return nil
	}
	return c.next.Record(ctx, e)
}
