package service

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
)

const (
	// poolIdle is how long a pool that was started on demand outlives its last use.
	poolIdle = 15 * time.Minute
	// poolRetry is the wait after a pool that could not start, or that had to give up its memory.
	poolRetry = 30 * time.Second
	// maxEarlyPools bounds the pools that start with the server.
	maxEarlyPools = 16
)

// pool makes one tenant's sandboxes of one template ahead.
type pool struct {
	running   atomic.Pointer[sable.Pool]
	used      atomic.Bool
	tried     context.Context // ends once it runs, or has failed to
	markTried context.CancelFunc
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
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for _, p := range started {
		select {
		case <-p.tried.Done():
		case <-ctx.Done():
		}
	}
}

// pool returns the tenant's, and starts it if there is none.
func (s *Service) pool(t *tenant, template *template, permanent bool) *pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := t.pools[template]; p != nil {
		return p
	}
	p := new(pool)
	p.tried, p.markTried = context.WithCancel(context.Background())
	t.pools[template] = p
	if s.draining.Err() != nil {
		return p
	}
	s.alive.Go(func() {
		for again := true; again; {
			if idle := s.runPool(p, t, template, permanent); idle {
				break
			}
			select {
			case <-time.After(poolRetry):
				again = permanent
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

// runPool runs p, and reports whether it ended only because it was not used. A pool counts
// as one sandbox's memory, and gives that up to a request which needs it.
func (s *Service) runPool(p *pool, t *tenant, template *template, permanent bool) (idle bool) {
	ctx, cancel := context.WithCancel(s.draining)
	defer cancel()
	log := s.log.With("tenant", t.name, "template", template.Template)
	d := s.demandOf(&template.SandboxConfig)
	d.descriptors = (template.source.PoolOptions().Size + 2) * sandboxDescriptors // with the zygote and the fork server
	leave, fits := s.admission.reserve(t, d, cancel)
	if !fits {
		p.markTried()
		return false
	}
	defer leave()
	granted := s.granted(t, template)
	spec := granted.SpecFor(t.name)
	spec.Progress = logWriter{log}
	running, err := sable.NewPool(ctx, template.Backend, spec, template.source.PoolOptions())
	p.running.Store(running)
	p.markTried()
	if err != nil {
		if ctx.Err() == nil {
			log.Error("pool cannot start; sandboxes are made on demand", "error", errdefs.SpellingOf(ctx).Message(err))
		}
		return false
	}
	for !idle && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(poolIdle):
			idle = !permanent && !p.used.Swap(false)
		}
	}
	if !idle && s.draining.Err() == nil {
		log.Warn("pool gave up its memory, which sandboxes needed; to keep it, raise max_memory or give the server more memory")
	}
	p.running.Store(nil)
	if err := running.Close(); err != nil {
		log.Error("pool was not cleaned up", "error", err)
	}
	return idle
}

// usePool makes the sandbox come from the tenant's pool, if that is running.
func (s *Service) usePool(ctx context.Context, t *tenant, cfg *SandboxConfig) (used bool) {
	template := cfg.from
	if template == nil || !template.pooled() {
		return false
	}
	p := s.pool(t, template, false)
	p.used.Store(true)
	if template.onDemand { // its first sandbox comes as soon as a new one would, and has the preloads
		select {
		case <-p.tried.Done():
		case <-s.draining.Done():
		case <-ctx.Done():
		}
	}
	running := p.running.Load()
	if running != nil {
		cfg.Backend = running.Backend()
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
