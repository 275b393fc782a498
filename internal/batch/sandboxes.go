package batch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/service"
)

// Template is what a job can name and narrow.
type Template struct {
	service.Blueprint
	Pool sable.PoolOptions
}

// sandboxes gives each job a fresh one, from a pool for its template.
type sandboxes struct {
	service    *service.Service
	caller     service.Caller
	destroying chan struct{} // a place for each sandbox on its way out
	pools      []*sable.Pool

	mu     sync.Mutex
	pooled map[string]service.Blueprint // by template
	left   error                        // the first failure to destroy one
}

func newSandboxes(tenant string, jobs int) *sandboxes {
	s := &sandboxes{caller: service.Caller{Tenant: tenant}, destroying: make(chan struct{}, jobs), pooled: map[string]service.Blueprint{}}
	s.service = service.NewPrivate(func(setup *api.Setup) (*service.Blueprint, error) {
		blueprint, _ := s.blueprint(setup.Template)
		return blueprint.Narrow(setup)
	}, slog.New(slog.DiscardHandler))
	return s
}

func (s *sandboxes) blueprint(template string) (_ service.Blueprint, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	blueprint, ok := s.pooled[template]
	return blueprint, ok
}

// add starts the pool of a template. It is for one goroutine.
func (s *sandboxes) add(ctx context.Context, name string, t *Template) error {
	blueprint := t.Blueprint
	pool, err := sable.NewPool(ctx, t.Backend, t.SpecFor(s.caller.Tenant), t.Pool)
	if err != nil {
		return err
	}
	s.pools, blueprint.Backend = append(s.pools, pool), pool.Backend()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pooled[name] = blueprint
	return nil
}

// run passes the outcome to finish before the sandbox is destroyed, and waits for that only if too many are.
func (s *sandboxes) run(ctx context.Context, run *api.Run, finish func(*sable.Result, error)) {
	run.Script = &run.Source
	box, err := s.service.Create(ctx, s.caller, &run.Setup)
	if err != nil {
		finish(nil, err)
		return
	}
	finish(box.Run(ctx, &api.Cell{Source: run.Source, Script: true}, service.Output{}))
	s.destroying <- struct{}{}
	go func() {
		err := box.Destroy()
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
