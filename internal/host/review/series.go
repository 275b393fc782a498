package review

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sable/sable/internal/host/mounts"
)

// Series lets sandboxes that replace one another share a draft, so that each
// finds the workspace as the last one left it. The zero value is ready.
type Series struct {
	mu     sync.Mutex
	drafts []*Draft
}

type seriesKey struct{}

// Join returns a context with which a sandbox is opened as the next of the series.
func (s *Series) Join(ctx context.Context) context.Context {
	return context.WithValue(ctx, seriesKey{}, s)
}

// resume returns an idle draft that suits next, or nil.
func (s *Series) resume(next *header, mount mounts.Mount) *Draft {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.drafts {
		d.mu.Lock()
		h := &d.set.header
		suits := !d.busy && h.Workspace == next.Workspace && h.Tenant == next.Tenant && slices.Equal(h.Hide, next.Hide) && slices.Equal(h.Covered, next.Covered)
		if suits {
			d.busy, d.mount, h.Sandboxes = true, mount, append(h.Sandboxes, next.Sandboxes...)
		}
		d.mu.Unlock()
		if suits {
			return d
		}
	}
	return nil
}

func (s *Series) keep(d *Draft) {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		d.kept, s.drafts = true, append(s.drafts, d)
	}
}

// Close seals the changes, or leaves that to a sandbox that is still open.
func (s *Series) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.drafts {
		d.mu.Lock()
		d.kept = false
		err = errors.Join(err, d.end())
		d.mu.Unlock()
	}
	s.drafts = nil
	return err
}
