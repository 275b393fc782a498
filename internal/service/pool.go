package service

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sable/sable"
)

const (
	// poolIdle is how long a pool that was started on demand outlives its last use.
	poolIdle = 15 * time.Minute
	// poolPause follows a pool that could not start, or that had to give way.
	poolPause = 30 * time.Second
	// maxEarlyPools bounds the pools that start with the server.
	maxEarlyPools = 16
)

// pool makes one tenant's sandboxes of one template ahead.
type pool struct {
	running atomic.Pointer[sable.Pool]
	used    atomic.Bool
	tried   context.Context // ends once it runs, or has failed to
	settle  context.CancelFunc
}

// startPools starts the pools of the given tenants, which then stay however idle, and waits a while for them.
func (s *Service) startPools(ctx context.Context, tenants []string) {
	var started []*pool
	for _, name := range tenants {
		t := s.tenant(name)
		for _, granted := range t.entry.Templates {
			if template := s.templates[granted]; template != nil && template.pooled() && len(started) < maxEarlyPools {
				started = append(started, s.pool(t, template, true))
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, tryPatience)
	defer cancel()
	for _, p := range started {
		select {
		case <-p.tried.Done():
		case <-ctx.Done():
		}
	}
}

// pool returns the tenant's, and starts it if there is none.
func (s *Service) pool(t *tenant, template *template, lasting bool) *pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := t.pools[template]; p != nil {
		return p
	}
	p := new(pool)
	p.tried, p.settle = context.WithCancel(context.Background())
	if t.pools[template] = p; s.draining.Err() != nil {
		return p
	}
	s.alive.Go(func() {
		for again := true; again && !s.keep(p, t, template, lasting); {
			select {
			case <-time.After(poolPause):
				again = lasting
			case <-s.draining.Done():
				again = false
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(t.pools, template)
	})
	return p
}

// keep runs p, and reports whether it ended only for want of use. A pool counts
// as one sandbox's memory, and gives that up to a request which needs it.
func (s *Service) keep(p *pool, t *tenant, template *template, lasting bool) (idle bool) {
	ctx, giveWay := context.WithCancel(s.draining)
	defer giveWay()
	log := s.log.With("tenant", t.name, "template", template.Template)
	leave, fits := s.admission.lend(t, template.Limits.Memory, giveWay)
	if !fits {
		p.settle()
		return false
	}
	defer leave()
	granted := s.granted(t, template)
	spec := granted.SpecFor(t.name)
	spec.Progress = logWriter{log}
	running, err := sable.NewPool(ctx, template.Backend, spec, template.source.PoolOptions())
	p.running.Store(running)
	if p.settle(); err != nil {
		if ctx.Err() == nil {
			log.Error("pool cannot start; sandboxes are made on demand", "error", err)
		}
		return false
	}
	for !idle && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(poolIdle):
			idle = !lasting && !p.used.Swap(false)
		}
	}
	if !idle && s.draining.Err() == nil {
		log.Warn("pool gave its memory to a request; raise max_memory to keep it")
	}
	p.running.Store(nil)
	if err := running.Close(); err != nil {
		log.Error("pool was not cleaned up", "error", err)
	}
	return idle
}

// usePool has b's sandbox come from the tenant's pool, if that is running.
func (s *Service) usePool(t *tenant, b *Blueprint) (used bool) {
	template := s.templates[b.Template]
	if template == nil || !template.pooled() {
		return false
	}
	p := s.pool(t, template, false)
	p.used.Store(true)
	running := p.running.Load()
	if running != nil {
		b.Backend = running.Backend()
	}
	return running != nil
}

func (t *template) pooled() bool {
	options := t.source.PoolOptions()
	return options.Size > 0 || len(options.Preload) > 0
}

type logWriter struct{ log *slog.Logger }

func (w logWriter) Write(p []byte) (int, error) {
	w.log.Info(strings.TrimSpace(string(p)))
	return len(p), nil
}
