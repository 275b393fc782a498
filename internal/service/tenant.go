package service

import (
	"cmp"
	"math"
	"runtime"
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

// maxBuffered bounds the bytes of one tenant's request bodies that are in memory at once.
const maxBuffered = 128 << 20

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
		return nil, ErrDraining()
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
