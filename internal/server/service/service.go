// Package service shares one machine's sandboxes among tenants. It holds all
// that the server's front ends have in common: templates, ownership, quotas,
// lifetimes and recovery. It knows nothing of routes or keys.
//
// # Memory
//
// The real memory is the machine's, or the lowest limit of any cgroup around the server. The ceiling is what the server
// and its neighbours leave of that, less a sixteenth (at most 1 GiB), and follows them as they grow, down to an eighth
// of the real memory. Shares are equal among the tenants that have sandboxes or pools, and larger for one whose
// max_memory is above the default. A pool that gave way starts again no sooner than 30 seconds later.
//
// If a tenant that is over its share grows faster than the server can act, the kernel slows it (cgroup v2) or kills its
// largest process (v1). If one within its share does, processes wait for the server.
//
// # The disk
//
// While the disk is nearly full, the tenant that has lately written the most is refused once it has written more than
// half of what is left, and so is any other that writes that much from then on. Its writes are its audit records and
// any scratch space on that disk.
//
// # Turns
//
// In the queue a tenant's requests keep their order, and the tenant that holds the fewest sandboxes goes first. While
// another tenant is active, each starts only as many calls at once as there are processors; a call gives up its turn
// after 100 ms.
//
// # Open files
//
// The hard limit on open files is divided, so that no client can use them up:
//
//   - Connections that have shown no key or port token get an eighth, up to 4,096. Beyond that the oldest is closed,
//     once it has had 250 ms.
//   - Tenants' connections get three eighths. One tenant may have half of those, and the visitors to its ports a quarter.
//     Beyond that an idle one is closed, or the request gets 429.
//   - Sandboxes get three eighths, and one tenant's half of that. Each counts as 6, plus max_connections if it has a
//     network. Beyond that the request gets 429, except for a tenant's first sandbox.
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
	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/metrics"
)

// Caller is who sent a request.
type Caller struct {
	Tenant string
	Admin  bool   // reaches every tenant's sandboxes and records
	Key    string // the ID of the key that it showed, if it has one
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
	Metrics *metrics.Set

	config    *config.Config
	templates map[string]*template
	operator  Operator // nil unless the service is private
	journal   *journal // nil if nothing is recorded
	admission admission
	log       *slog.Logger
	disk      *disk // nil if the service is private

	ceiling      *cgroup.ServerCeiling // nil if there is none
	ceilingLimit int64                 // only checkMemory uses these two
	poolsRevoked time.Time

	draining context.Context
	drain    context.CancelFunc
	closed   context.Context
	close    context.CancelFunc
	alive    sync.WaitGroup  // sandboxes, from before their admission until nothing is left of them
	emptied  context.Context // ends after closed, once no sandbox is left
	empty    context.CancelFunc
	pollers  sync.WaitGroup // these end with emptied

	// mu is taken before a Sandbox's or a tenant's.
	mu         sync.Mutex
	tenants    map[string]*tenant
	sandboxes  map[string]*Sandbox
	tombstones map[string]tombstone
	ports      map[[32]byte]*Port // by the hash of the token
}

func newService(cfg *config.Config, log *slog.Logger) *Service {
	s := &Service{
		Metrics: metrics.New(), config: cfg, log: log, templates: map[string]*template{},
		tenants: map[string]*tenant{}, sandboxes: map[string]*Sandbox{}, tombstones: map[string]tombstone{}, ports: map[[32]byte]*Port{},
	}
	s.closed, s.close = context.WithCancel(errdefs.WithSpelling(context.Background(), config.Key))
	s.draining, s.drain = context.WithCancel(s.closed)
	s.emptied, s.empty = context.WithCancel(context.Background())
	s.admission.metrics, s.admission.reclaim, s.admission.reclaiming = s.Metrics, s.reclaim, make(chan struct{}, 1)
	return s
}

// New checks the config, cleans up after servers that were killed, and checks
// each template. ctx bounds only that. The caller must Close the service.
func New(ctx context.Context, options Options) (*Service, error) {
	s := newService(options.Config, options.Logger)
	served, err := s.config.Served()
	if err := cmp.Or(err, s.checkBaseImages()); err != nil {
		return nil, err
	}
	for _, t := range served {
		if s.templates[t.Name], err = newTemplate(t, options); err != nil {
			return nil, err
		}
	}
	server := s.config.Server
	s.admission.machine = account{maxCount: cmp.Or(server.MaxSandboxes, defaultMachineSandboxes)}
	s.admission.maxDescriptors = DivideDescriptors().Sandboxes
	s.admission.timeout = cmp.Or(server.QueueTimeout, defaultQueueTimeout)
	if options.Recorder != nil {
		if s.journal, err = openJournal(options.Recorder, s.log); err != nil {
			return nil, err
		}
	}
	s.setUpMemory(ctx)
	if err := s.setUpDisk(options.Recorder); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.keepRetention()
	s.keepSweepingExports()
	s.keepSweepingShelves()
	if err := s.checkTemplates(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.warnOfSecrets()
	s.startPools(ctx, slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(options.Tenants), maps.Keys(s.config.Tenants))))))
	return s, nil
}

// Operator turns a request into a sandbox with no template to bound it.
type Operator func(request *config.Request) (*SandboxConfig, error)

// NewPrivate returns a service whose one caller is the operator. It has no
// quotas. Only this constructor makes a service that accepts Request.Options.
func NewPrivate(operator Operator, log *slog.Logger) *Service {
	s := newService(config.None(), log)
	s.operator = operator
	return s
}

// Drain refuses new requests and new sandboxes. What is running goes on.
func (s *Service) Drain() { s.drain() }

// Draining ends with Drain or Close. Whatever could wait for ever must end with it.
func (s *Service) Draining() context.Context { return s.draining }

// Close destroys every sandbox, and returns when nothing of them is left.
func (s *Service) Close() error {
	s.mu.Lock() // so that nothing is added to alive after the wait has begun
	s.close()
	s.mu.Unlock()
	s.alive.Wait()
	s.empty()
	s.pollers.Wait()
	s.disk.close()
	var err error
	if s.ceiling != nil {
		err = s.ceiling.Close()
		s.ceiling = nil
	}
	s.journal.close()
	return err
}

// Until returns a context that also ends when other does.
func Until(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
}
