// Package service shares one machine's sandboxes among tenants. It holds all
// that the server's skins have in common: templates, ownership, quotas,
// lifetimes and recovery. It knows nothing of routes or keys.
package service

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/metrics"
)

// Caller is who a request comes from.
type Caller struct {
	Tenant string
	Admin  bool // reaches every tenant's sandboxes and records
}

// Sees reports whether the caller may know of what belongs to tenant.
func (c Caller) Sees(tenant string) bool { return c.Admin || c.Tenant == tenant }

// Scope returns the tenant to which a search of the audit log must be held, or "" for none.
// asked is the one that the caller named, if any. ok is false if it may not see that one's records.
func (c Caller) Scope(asked string) (tenant string, ok bool) {
	if c.Admin {
		return asked, true
	}
	// To a filter, a caller with no tenant would be everyone.
	return c.Tenant, c.Tenant != "" && (asked == "" || asked == c.Tenant)
}

// Options set up a service for tenants.
type Options struct {
	Config *config.Config
	// Backend returns the back end that a template names.
	Backend func(*config.Template) (sable.Backend, error)
	// Strict holds for each template that does not say.
	Strict bool
	// Recorder is nil if nothing is recorded.
	Recorder sable.Recorder
	Logger   *slog.Logger
	// Tenants are known to have keys. Their pools start at once, as do those of the tenants in Config.
	Tenants []string
}

// Service is safe for concurrent use.
type Service struct {
	Metrics metrics.Registry

	config    *config.Config
	templates map[string]*template
	operator  Operator // nil unless the service is private
	journal   *journal // nil if nothing is recorded
	admission admission
	log       *slog.Logger
	stats     stats

	draining context.Context
	drain    context.CancelFunc
	closed   context.Context
	close    context.CancelFunc
	alive    sync.WaitGroup // sandboxes, from before their admission until nothing is left of them

	// mu is taken before a Box's or a tenant's.
	mu      sync.Mutex
	tenants map[string]*tenant
	boxes   map[string]*Box
	graves  map[string]grave
	ports   map[[32]byte]*Port // by the hash of the token
}

func newService(cfg *config.Config, log *slog.Logger) *Service {
	s := &Service{
		config: cfg, log: log, templates: map[string]*template{},
		tenants: map[string]*tenant{}, boxes: map[string]*Box{}, graves: map[string]grave{}, ports: map[[32]byte]*Port{},
	}
	s.closed, s.close = context.WithCancel(context.Background())
	s.draining, s.drain = context.WithCancel(s.closed)
	s.stats = newStats(&s.Metrics)
	s.admission.stats = &s.stats
	return s
}

// New checks the config, clears up after servers that were killed, and tries
// each template. ctx bounds only that. The caller must Close the service.
func New(ctx context.Context, options Options) (*Service, error) {
	s := newService(options.Config, options.Logger)
	served, err := s.config.Served()
	if err != nil {
		return nil, err
	}
	for _, t := range served {
		if s.templates[t.Name], err = newTemplate(t, options); err != nil {
			return nil, err
		}
	}
	server := s.config.Server
	s.admission.machine = account{maxCount: cmp.Or(server.MaxSandboxes, defaultMachineSandboxes), maxMemory: cmp.Or(server.MaxMemory, overcommit*machineMemory())}
	s.admission.patience = cmp.Or(server.QueueTimeout, defaultQueueTimeout)
	if options.Recorder != nil {
		if s.journal, err = openJournal(options.Recorder, s.log); err != nil {
			return nil, err
		}
	}
	if err := s.tryTemplates(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.warnOfSecrets()
	s.startPools(ctx, slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(options.Tenants), maps.Keys(s.config.Tenants))))))
	return s, nil
}

// Operator turns a request into a sandbox with no template to bound it.
type Operator func(setup *api.Setup) (*Blueprint, error)

// NewPrivate returns a service whose one caller is the operator. It has no
// quotas. Only this constructor makes a service that accepts Setup.Flags.
func NewPrivate(operator Operator, log *slog.Logger) *Service {
	s := newService(config.None(), log)
	s.operator = operator
	return s
}

// Drain refuses new requests and new sandboxes. What is running goes on.
func (s *Service) Drain() { s.drain() }

// Draining ends with Drain or Close. Whatever could wait for ever must end with it.
func (s *Service) Draining() context.Context { return s.draining }

// ErrDraining is the answer to whatever Drain refuses or cuts short.
func ErrDraining() error {
	return api.Draining.Errorf("the server is shutting down; try again when it is back")
}

// Close destroys every sandbox, and returns when nothing of them is left.
func (s *Service) Close() error {
	s.mu.Lock() // so that nothing joins alive after the wait has begun
	s.close()
	s.mu.Unlock()
	s.alive.Wait()
	return s.journal.close()
}

// Until returns a context that also ends when other does.
func Until(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
}
