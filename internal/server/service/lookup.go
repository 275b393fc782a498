package service

import (
	"errors"
	"maps"
	"slices"

	"github.com/sable/sable"
)

// maxTombstones is how many lost sandboxes of a tenant answer as lost, before they are unknown.
const maxTombstones = 256

// tombstone records why a sandbox ended, if its owner did not destroy it.
type tombstone struct {
	tenant string
	cause  error
}

// Sandbox returns one that the caller may use.
func (s *Service) Sandbox(c Caller, id string) (*Sandbox, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sb := s.sandboxes[id]; sb != nil && c.Sees(sb.tenant.name) {
		return sb, sb.Err()
	}
	if t, ok := s.tombstones[id]; ok && c.Sees(t.tenant) {
		return nil, t.cause
	}
	return nil, ErrNoSandbox
}

// Sandboxes returns the live sandboxes that the caller may use, oldest first.
func (s *Service) Sandboxes(c Caller) []*Sandbox {
	list := slices.DeleteFunc(s.allSandboxes(), func(sb *Sandbox) bool { return !c.Sees(sb.tenant.name) || sb.Err() != nil })
	slices.SortFunc(list, func(x, y *Sandbox) int { return x.Created.Compare(y.Created) })
	return list
}

// allSandboxes includes those that are ending.
func (s *Service) allSandboxes() []*Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sandboxes))
}

// Destroy returns when nothing of the sandbox is left. One that was lost is forgotten.
func (s *Service) Destroy(c Caller, id string) error {
	sb, err := s.Sandbox(c, id)
	switch {
	case sb != nil:
		err = sb.Destroy(c)
	case errors.Is(err, sable.ErrLost):
		err = nil
	default:
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tombstones, id)
	return err
}

// forget unregisters a sandbox that has ended, and leaves a tombstone if its owner did not destroy it.
func (s *Service) forget(sb *Sandbox, why *endCause) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sandboxes, sb.ID())
	if why.expected() {
		return
	}
	t := sb.tenant
	s.tombstones[sb.ID()] = tombstone{t.name, why}
	t.tombstones = append(t.tombstones, sb.ID())
	if len(t.tombstones) > maxTombstones {
		delete(s.tombstones, t.tombstones[0])
		t.tombstones = t.tombstones[1:]
	}
}
