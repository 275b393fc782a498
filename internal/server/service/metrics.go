package service

import (
	"context"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/server/metrics"
)

// callCounter is a recorder that counts calls, so that those of every front end are counted.
type callCounter struct {
	next    sable.Recorder
	metrics *metrics.Set
}

func (c callCounter) Record(ctx context.Context, e *sable.Event) error {
	if e.Kind == sable.EventResult {
		status := "failed"
		if e.Result != nil {
			status = string(e.Result.Status)
		}
		c.metrics.Calls.WithLabelValues(e.Tenant, status).Inc()
	}
	if c.next == nil {
		return nil
	}
	return c.next.Record(ctx, e)
}
