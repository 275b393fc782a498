package service

import (
	"cmp"
	"context"
	"math"
	"runtime"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
)

// The default quotas. A tenant also gets at most half of the machine's memory.
const (
	defaultSandboxes = 32
	defaultRate      = 500
	defaultRequests  = 256
)

const (
	// maxBuffered bounds the bytes of one tenant's request bodies that are in memory at once.
	maxBuffered = 128 << 20
	// maxGraves is how many lost sandboxes of a tenant answer as lost, before they are unknown.
	maxGraves = 256

	// A tenant is active for this long after a request.
	activeFor = 5 * time.Second
	// A turn lasts no longer than this, so that code which sleeps does not hold it.
	turnLength = 100 * time.Millisecond
	// turnPatience bounds the wait for a turn.
	turnPatience = 10 * time.Second
)

// tenant is made at its first request and then kept. Only a key's holder can make one.
type tenant struct {
	name    string
	entry   config.Tenant
	limiter *rate.Limiter // nil for no quotas
	turns   chan struct{}

	account account // admission.mu guards it

	// Service.mu guards these.
	requests int
	buffered int64
	lastSeen time.Time
	graves   []string
	pools    map[*template]*pool
}

func (s *Service) tenant(name string) *tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tenants[name]
	if t != nil {
		return t
	}
	t = &tenant{name: name, entry: s.config.Tenant(name), turns: make(chan struct{}, runtime.GOMAXPROCS(0)), pools: map[*template]*pool{}}
	if s.tenants[name] = t; s.operator != nil {
		return t
	}
	e := &t.entry
	e.Rate, e.MaxRequests = cmp.Or(e.Rate, defaultRate), cmp.Or(e.MaxRequests, defaultRequests)
	t.limiter = rate.NewLimiter(rate.Limit(e.Rate), int(min(math.Ceil(2*e.Rate), math.MaxInt32)))
	t.account = account{maxCount: cmp.Or(e.MaxSandboxes, defaultSandboxes), maxMemory: cmp.Or(e.MaxMemory, s.admission.machine.maxMemory/2)}
	return t
}

// Enter counts a request against its tenant's rate and its requests in progress.
// buffered is how many bytes of its body will be held in memory. Call leave at its end.
func (s *Service) Enter(c Caller, buffered int64) (leave func(), err error) {
	if s.draining.Err() != nil {
		return nil, errDraining()
	}
	t, now := s.tenant(c.Tenant), time.Now()
	if t.limiter == nil {
		return func() {}, nil
	}
	if !t.limiter.AllowN(now, 1) {
		problem := api.RateLimited.Errorf("you are over your rate of %g requests a second; slow down, or ask the operator to raise rate", t.entry.Rate)
		problem.RetryAfter = int(max(1, min(math.Ceil((1-t.limiter.TokensAt(now))/t.entry.Rate), 3600)))
		return nil, problem
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch t.lastSeen = now; {
	case t.requests >= t.entry.MaxRequests:
		return nil, api.QuotaExceeded.Errorf("you have %d requests in progress, which is your quota; wait for one, or ask the operator to raise max_requests", t.requests)
	case t.buffered+buffered > maxBuffered:
		return nil, errBuffered()
	}
	t.requests++
	t.buffered += buffered
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.requests--
		t.buffered -= buffered
	}, nil
}

// Buffer counts more bytes of a request that has entered, until release.
func (s *Service) Buffer(c Caller, bytes int64) (release func(), err error) {
	t := s.tenant(c.Tenant)
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.limiter != nil && t.buffered+bytes > maxBuffered {
		return nil, errBuffered()
	}
	t.buffered += bytes
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.buffered -= bytes
	}, nil
}

func errBuffered() error {
	return api.QuotaExceeded.Errorf("the bodies of your requests in progress come to %d MiB; wait for one, or send large files with PUT, which streams", maxBuffered>>20)
}

// pace shares the server's own work among tenants, which no cgroup does: one that
// starts thirty things at once would get thirty shares. While another tenant is
// active, each therefore starts only as many things at once as there are
// processors. done may be called again.
func (s *Service) pace(ctx context.Context, t *tenant) (done func(), err error) {
	if !s.contended(t) {
		return func() {}, nil
	}
	select {
	case t.turns <- struct{}{}:
	case <-time.After(turnPatience):
		return nil, api.Overloaded.Errorf("too many of your calls are waiting to start; send fewer at once")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	release := sync.OnceFunc(func() { <-t.turns })
	timer := time.AfterFunc(turnLength, release)
	return func() { timer.Stop(); release() }, nil
}

func (s *Service) contended(t *tenant) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	since := time.Now().Add(-activeFor)
	for _, other := range s.tenants {
		if other != t && other.lastSeen.After(since) {
			return true
		}
	}
	return false
}
