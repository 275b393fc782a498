package service

import (
	"errors"
	"maps"
	"slices"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
)

// maxGraves is how many lost sandboxes of a tenant answer as lost, before they are unknown.
const maxGraves = 256

// grave remembers why a sandbox ended that its owner did not destroy.
type grave struct {
	tenant string
	cause  error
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
	switch {
	case b != nil:
		err = b.Destroy()
	case errors.Is(err, sable.ErrLost):
		err = nil
	default:
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.graves, id)
	return err
}

// forget makes a sandbox that has ended unknown, or answer as lost if its owner did not destroy it.
func (s *Service) forget(b *Box, why *ending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.boxes, b.ID())
	if why.reason == reasonDestroyed {
		return
	}
	t := b.tenant
	s.graves[b.ID()] = grave{t.name, why}
	if t.graves = append(t.graves, b.ID()); len(t.graves) > maxGraves {
		delete(s.graves, t.graves[0])
		t.graves = t.graves[1:]
	}
}
