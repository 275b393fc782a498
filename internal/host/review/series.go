package review

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
)

// Series lets sandboxes that replace one another share a draft, so that each
// finds the folders as the last one left it. The zero value is ready.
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
func (s *Series) resume(next *Draft) *Draft {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.drafts {
		d.mu.Lock()
		h, wanted := &d.set.header, &next.set.header
		suits := !d.busy && h.Tenant == wanted.Tenant && reflect.DeepEqual(h.Folders, wanted.Folders) && slices.Equal(h.Covered, wanted.Covered)
		if suits {
			d.busy, d.mounts, h.Sandboxes = true, next.mounts, append(h.Sandboxes, wanted.Sandboxes...)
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
