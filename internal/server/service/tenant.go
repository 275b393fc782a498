package service

import (
	"cmp"
	"math"
	"runtime"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sable/sable/internal/base/errdefs"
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

// bufferLimit is maxBuffered, or less for a server with little memory. One body of the largest size always fits.
func (s *Service) bufferLimit() int64 {
	if s.admission.real.own == 0 {
		return maxBuffered
	}
	return min(max(s.admission.real.own/16, maxBuffered/4), maxBuffered)
}

// tenant is made at its first request and then kept. Only a key's holder can make one.
type tenant struct {
	name    string
	entry   config.Tenant
	limiter *rate.Limiter // nil for no quotas
	turns   chan struct{}

	exporting sync.Mutex    // held while a file is exported
	storing   chan struct{} // held while a build adds to the image store

	account account // admission.mu guards it

	// Service.mu guards these.
	requests   int
	buffered   int64
	lastSeen   time.Time
	tombstones []string
	pools      map[*template]*pool
}

func (s *Service) tenant(name string) *tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tenants[name]
	if t != nil {
		return t
	}
	t = &tenant{name: name, entry: s.config.Tenant(name), turns: make(chan struct{}, runtime.GOMAXPROCS(0)), storing: make(chan struct{}, 1), pools: map[*template]*pool{}}
	s.tenants[name] = t
	if s.operator != nil {
		return t
	}
	e := &t.entry
	e.Rate, e.MaxRequests = cmp.Or(e.Rate, defaultRate), cmp.Or(e.MaxRequests, defaultRequests)
	t.limiter = rate.NewLimiter(rate.Limit(e.Rate), int(min(math.Ceil(2*e.Rate), math.MaxInt32)))
	t.account = account{maxCount: cmp.Or(e.MaxSandboxes, defaultSandboxes), maxMemory: cmp.Or(e.MaxMemory, s.admission.machine.maxMemory/2)}
	return t
}

// Enter counts a request against its tenant's rate and its requests in progress. Call leave at its end.
func (s *Service) Enter(c Caller) (leave func(), err error) {
	if s.draining.Err() != nil {
		return nil, ErrDraining
	}
	t, now := s.tenant(c.Tenant), time.Now()
	if t.limiter == nil {
		return func() {}, nil
	}
	if !t.limiter.AllowN(now, 1) {
		seconds := max(1, min(math.Ceil((1-t.limiter.TokensAt(now))/t.entry.Rate), 3600))
		return nil, &RateError{Rate: t.entry.Rate, RetryAfter: time.Duration(seconds) * time.Second}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t.lastSeen = now
	if t.requests >= t.entry.MaxRequests {
		return nil, errdefs.Classf(ErrQuota, "you have %d requests in progress, which is your quota; wait for one, or ask the operator to raise max_requests", t.requests)
	}
	t.requests++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.requests--
	}, nil
}

// Buffer counts the bytes of a request's body that are held in memory, until release.
func (s *Service) Buffer(c Caller, bytes int64) (release func(), err error) {
	t := s.tenant(c.Tenant)
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.limiter != nil && t.buffered+bytes > s.bufferLimit() {
		return nil, errdefs.Classf(ErrQuota, "the bodies of your requests in progress come to %d MiB; wait for one, or upload large files, which streams them", s.bufferLimit()>>20)
	}
	t.buffered += bytes
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.buffered -= bytes
	}, nil
}
