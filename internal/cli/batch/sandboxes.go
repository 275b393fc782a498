package batch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/service"
)

// Template is what a job can name and narrow.
type Template struct {
	service.SandboxConfig
	Pool sable.PoolOptions
}

// sandboxes gives each job a fresh one, from a pool for its template.
type sandboxes struct {
	service    *service.Service
	caller     service.Caller
	destroying chan struct{} // a slot for each sandbox that is being destroyed
	pools      []*sable.Pool

	mu     sync.Mutex
	pooled map[string]service.SandboxConfig // by template
	left   error                            // the first failure to destroy one
}

func newSandboxes(tenant string, jobs int) *sandboxes {
	s := &sandboxes{caller: service.Caller{Tenant: tenant}, destroying: make(chan struct{}, jobs), pooled: map[string]service.SandboxConfig{}}
	s.service = service.NewPrivate(func(request *config.Request) (*service.SandboxConfig, error) {
		cfg, _ := s.pooledConfig(request.Template)
		narrowed, err := cfg.Narrow(request)
		if err != nil { // the limits come from the job's line, and not from flags
			return nil, errdefs.Classf(err, "%s", errdefs.Spelling(config.KeyName).Message(err))
		}
		return narrowed, nil
	}, slog.New(slog.DiscardHandler))
	return s
}

func (s *sandboxes) pooledConfig(template string) (_ service.SandboxConfig, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cfg, ok := s.pooled[template]
	return cfg, ok
}

// add starts the pool of a template. It is for one goroutine.
func (s *sandboxes) add(ctx context.Context, name string, t *Template) error {
	cfg := t.SandboxConfig
	pool, err := sable.NewPool(ctx, t.Backend, t.SpecFor(s.caller.Tenant), t.Pool)
	if err != nil {
		return err
	}
	s.pools, cfg.Backend = append(s.pools, pool), pool.Backend()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pooled[name] = cfg
	return nil
}

// run passes the outcome to finish before the sandbox is destroyed, and waits for that only if too many are.
func (s *sandboxes) run(ctx context.Context, run *api.Run, finish func(*sable.Result, error)) {
	request, err := config.ParseRun(run)
	if err != nil {
		finish(nil, err)
		return
	}
	sandbox, err := s.service.Create(ctx, s.caller, request)
	if err != nil {
		finish(nil, err)
		return
	}
	finish(sandbox.RunScript(ctx, *request.Script, nil))
	s.destroying <- struct{}{}
	go func() {
		err := sandbox.Destroy(s.caller)
		s.mu.Lock()
		s.left = cmp.Or(s.left, err)
		s.mu.Unlock()
		<-s.destroying
	}()
}

// close returns when nothing is left of any sandbox. No run may be in progress.
func (s *sandboxes) close() error {
	for range cap(s.destroying) {
		s.destroying <- struct{}{}
	}
	err := errors.Join(s.left, s.service.Close())
	for _, pool := range s.pools {
		err = errors.Join(err, pool.Close())
	}
	return err
}
