package sable

import (
	"cmp"
	"errors"

	"github.com/sable/sable/internal/base/errdefs"
)

// Closure says why a sandbox ended, and at whose request. Its JSON form is the audit log's.
type Closure struct {
	// Reason is one word for programs. The library gives "closed" and "lost", and its callers may give others.
	Reason string `json:"reason,omitempty"`
	// Detail is a clause for people, such as "the sandbox was destroyed". The calls that are cut short are told it.
	Detail string `json:"detail,omitempty"`
	// Key is the ID, never the secret, of the API key whose request ended the sandbox, and KeyTenant is that key's tenant.
	Key       string `json:"key,omitempty"`
	KeyTenant string `json:"key_tenant,omitempty"`
}

// ReasonClosed and ReasonLost are the reasons that the library gives.
const (
	ReasonClosed = "closed" // by [Sandbox.Close]
	ReasonLost   = "lost"   // before anyone closed it
)

// Err is the error of every use of a sandbox that ended this way. It matches [ErrLost].
func (c Closure) Err() error {
	return closedError{errdefs.Lost{Cause: errors.New(c.withDefaults().Detail)}}
}

func (c Closure) withDefaults() Closure {
	c.Reason = cmp.Or(c.Reason, ReasonClosed)
	c.Detail = cmp.Or(c.Detail, "the sandbox was closed")
	return c
}

// closedError marks an end that was asked for, and so is not a loss.
type closedError struct{ error }

func (e closedError) Unwrap() error { return e.error }

// Close kills all the code and returns when nothing of the sandbox is left. It
// may be called again, and must be called even after the sandbox was lost.
func (s *Sandbox) Close() error { return s.CloseFor(Closure{}) }

// CloseFor is Close with a reason, which goes to the recorder and to the calls
// that are still running. The first reason counts, and a loss comes before any.
func (s *Sandbox) CloseFor(why Closure) error {
	s.beginClosing(why)
	return s.close()
}

// Abort kills the sandbox at once, and returns when every process is gone. It is for
// a guest that may be unable to answer, so the last changes to files are neither
// recorded nor copied back. Close must still be called.
func (s *Sandbox) Abort(why Closure) {
	s.beginClosing(why)
	s.lose(s.closing().Err())
}

func (s *Sandbox) beginClosing(why Closure) {
	if s.Err() != nil {
		why = Closure{Reason: ReasonLost, Detail: "the sandbox was lost"}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closure == nil {
		s.closure = new(why.withDefaults())
		if s.active == 0 {
			close(s.idle)
		}
	}
}

// closing returns why the sandbox is being closed, or nil if it is not.
func (s *Sandbox) closing() *Closure {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closure
}
