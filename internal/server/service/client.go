package service

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// Client is the other end of a session of tools. Many never say that they have
// left, so the sandbox of one that is not connected gives way to a request that needs its room.
type Client struct {
	mu       sync.Mutex
	sandbox  *Sandbox // the latest, which has one use while there are requests
	requests int      // in progress, even if their connections are gone
	open     int      // connections
	listened bool     // it has kept a connection open just to listen
	seen     time.Time
	calls    map[context.Context]context.CancelFunc // in progress
}

// presence is what is known of whether a client is still there.
type presence int

const (
	hungUp    presence = iota // it was listening, and has stopped, as when its process ends
	silent                    // it never listens, so nothing is known between its requests
	connected                 // it is there
)

// NewClient returns one that has just been heard from.
func NewClient() *Client {
	return &Client{seen: time.Now(), calls: map[context.Context]context.CancelFunc{}}
}

type clientKey struct{}

// WithClient notes whose session a call of Tools belongs to.
func WithClient(ctx context.Context, c *Client) context.Context {
	return context.WithValue(ctx, clientKey{}, c)
}

// Connect notes a connection until leave. One that only listens does not keep the sandbox from being idle.
func (c *Client) Connect(listens bool) (leave func()) {
	note := func(n int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.open, c.listened, c.seen = c.open+n, c.listened || listens, time.Now()
		if !listens {
			c.addRequests(n)
		}
	}
	note(1)
	return func() { note(-1) }
}

// addRequests needs mu.
func (c *Client) addRequests(n int) {
	before := min(c.requests, 1)
	c.requests += n
	if c.sandbox != nil {
		c.sandbox.addUses(min(c.requests, 1) - before)
	}
}

// call notes a call until done, and returns a context that StopCalls ends too.
func (c *Client) call(ctx context.Context) (_ context.Context, done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	c.calls[ctx] = cancel
	c.addRequests(1)
	return ctx, func() {
		cancel()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.calls, ctx)
		c.addRequests(-1)
	}
}

// StopCalls cancels the calls in progress.
func (c *Client) StopCalls() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cancel := range c.calls {
		cancel()
	}
}

// adopt takes a sandbox that one of the client's calls has just made, with its first use.
func (c *Client) adopt(sb *Sandbox) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sandbox = sb
	sb.client.Store(c)
}

func (c *Client) presence() (_ presence, seen time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.open > 0:
		return connected, c.seen
	case c.listened:
		return hungUp, c.seen
	}
	return silent, c.seen
}

// LikeliestGone returns the key of the client that has most likely left, unless all are connected.
func LikeliestGone[K comparable](clients map[K]*Client) (key K, found bool) {
	least, oldest := connected, time.Time{}
	for k, c := range clients {
		if p, seen := c.presence(); p != connected && cmp.Or(cmp.Compare(p, least), seen.Compare(oldest)) < 0 {
			key, least, oldest = k, p, seen
		}
	}
	return key, least != connected
}

// reclaim destroys one sandbox whose client seems to have left, and reports whether there was one.
// A client that is only silent may well be there, so it gives way only to its own tenant, as a last resort.
func (s *Service) reclaim(r roomRequest) bool {
	candidates := map[*Sandbox]*Client{}
	s.mu.Lock()
	for _, sb := range s.sandboxes {
		if c := sb.client.Load(); c != nil && (sb.tenant == r.tenant || r.fromOthers) {
			candidates[sb] = c
		}
	}
	s.mu.Unlock()
	for sb, c := range candidates {
		if p, _ := c.presence(); p == silent && (sb.tenant != r.tenant || !r.lastResort) {
			delete(candidates, sb)
		}
	}
	sb, found := LikeliestGone(candidates)
	if found {
		candidates[sb].StopCalls() // nobody would read of the loss in their answers, so the next call tells of it
		// supervise logs a failure to clean up.
		_ = sb.destroy(endedBy(Caller{}, reasonAbandoned, "the sandbox was closed to make room for another, while its MCP client was not connected"))
	}
	return found
}
