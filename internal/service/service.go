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
	"time"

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

// grave remembers why a sandbox ended that its owner did not destroy.
type grave struct {
	tenant string
	cause  error
}

type stats struct {
	sandboxes, memory, queued, start, ended, calls *metrics.Family
}

func newService(cfg *config.Config, log *slog.Logger) *Service {
	s := &Service{
		config: cfg, log: log, templates: map[string]*template{},
		tenants: map[string]*tenant{}, boxes: map[string]*Box{}, graves: map[string]grave{}, ports: map[[32]byte]*Port{},
	}
	s.closed, s.close = context.WithCancel(context.Background())
	s.draining, s.drain = context.WithCancel(s.closed)
	s.stats = stats{
		sandboxes: s.Metrics.New("gauge", "sable_sandboxes", "Sandboxes that are admitted."),
		memory:    s.Metrics.New("gauge", "sable_memory_reserved_bytes", "The sum of their memory limits."),
		queued:    s.Metrics.New("gauge", "sable_sandboxes_queued", "Requests that wait for admission."),
		start:     s.Metrics.New("histogram", "sable_sandbox_start_seconds", "Time to make a sandbox, once admitted.", "template"),
		ended:     s.Metrics.New("counter", "sable_sandboxes_ended_total", "Sandboxes that have ended.", "reason"),
		calls:     s.Metrics.New("counter", "sable_calls_total", "Scripts, cells and commands that have ended.", "status"),
	}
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

func errDraining() error {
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

// Sandbox returns one that the caller may use.
func (s *Service) Sandbox(c Caller, id string) (*Box, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.boxes[id]; b != nil && c.Sees(b.tenant.name) {
		return b, b.Err()
	}
	if g, ok := s.graves[id]; ok && c.Sees(g.tenant) {
		return nil, g.cause
	}
	return nil, errNoSandbox()
}

// errNoSandbox is the same whether there is none or it is another tenant's.
func errNoSandbox() error {
	return api.SandboxNotFound.Errorf("there is no such sandbox; GET /v1/sandboxes lists yours")
}

// Sandboxes describes the caller's sandboxes, oldest first. If tenant is not "", only its are listed.
func (s *Service) Sandboxes(c Caller, tenant string) []api.Sandbox {
	s.mu.Lock()
	boxes := slices.Collect(maps.Values(s.boxes))
	s.mu.Unlock()
	list := []api.Sandbox{}
	for _, b := range boxes {
		if owner := b.tenant.name; c.Sees(owner) && (tenant == "" || tenant == owner) && b.Err() == nil {
			list = append(list, b.Describe())
		}
	}
	slices.SortFunc(list, func(a, b api.Sandbox) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return list
}

// Destroy returns when nothing of the sandbox is left. One that was lost is forgotten.
func (s *Service) Destroy(c Caller, id string) error {
	b, err := s.Sandbox(c, id)
	if b != nil {
		err = b.Destroy()
	} else if !errors.Is(err, sable.ErrLost) {
		return err
	} else {
		err = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.graves, id)
	return err
}

// Create makes a sandbox, once the tenant's quota and the machine have room.
func (s *Service) Create(ctx context.Context, c Caller, setup *api.Setup) (*Box, error) {
	b, paced, err := s.create(ctx, c, setup, false)
	if err == nil {
		paced()
	}
	return b, err
}

// create returns with the tenant's turn, which paced gives up. A held sandbox is never idle.
func (s *Service) create(ctx context.Context, c Caller, setup *api.Setup, held bool) (_ *Box, paced func(), err error) {
	t := s.tenant(c.Tenant)
	if err := checkSetup(setup); err != nil {
		return nil, nil, err
	}
	plan, err := s.blueprint(t, setup)
	if err != nil {
		return nil, nil, err
	}
	if script := setup.Script; script != nil {
		if err := config.AddScriptDeps(&plan.Spec, sable.Code{Source: script.Code, Language: script.Language}); err != nil {
			if plan.Done != nil {
				plan.Done()
			}
			return nil, nil, err
		}
	}
	b := &Box{service: s, tenant: t, template: plan.Template, limits: plan.Limits, labels: setup.Labels}
	if paced, err = s.open(ctx, b, plan); err != nil {
		return nil, nil, err
	}
	release := b.begin()
	if err = b.write(ctx, setup.Files); err == nil {
		err = ctx.Err() // nobody would learn its ID
	}
	if err != nil {
		paced()
		return nil, nil, errors.Join(err, b.Destroy())
	}
	if !held {
		release()
	}
	return b, paced, nil
}

// open admits and starts b's sandbox. On success, b.release undoes all but the sandbox itself.
func (s *Service) open(ctx context.Context, b *Box, plan *Blueprint) (paced func(), err error) {
	undo := []func(){plan.Done}
	b.release = func() {
		for _, step := range slices.Backward(undo) {
			if step != nil {
				step()
			}
		}
	}
	defer func() {
		if err != nil {
			b.release()
		}
	}()
	if !s.join() {
		return nil, errDraining()
	}
	undo = slices.Insert(undo, 0, s.alive.Done)
	ctx, cancel := Until(ctx, s.closed)
	defer cancel()
	leave, err := s.admission.admit(ctx, b.tenant, plan.Limits.Memory)
	if err != nil {
		return nil, err
	}
	undo = append(undo, leave)
	if paced, err = s.pace(ctx, b.tenant); err != nil {
		return nil, err
	}
	b.pooled = s.usePool(b.tenant, plan)
	spec, begun := plan.Spec, time.Now()
	spec.Limits, spec.Tenant, spec.Recorder = plan.Limits.Limits, b.tenant.name, counting{spec.Recorder, s.stats.calls}
	open := plan.Open
	if open == nil {
		open = sable.Open
	}
	if b.sandbox, err = open(ctx, plan.Backend, spec); err != nil {
		paced()
		return nil, err
	}
	s.stats.start.Since(begun, b.tenant.name, b.template)
	return paced, nil
}

func (s *Service) join() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() != nil {
		return false
	}
	s.alive.Add(1)
	return true
}

// Until returns a context that also ends when other does.
func Until(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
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
