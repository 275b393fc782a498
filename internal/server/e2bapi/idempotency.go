package e2bapi

import (
	"context"

	"github.com/sable/sable/internal/server/service"
)

// creation names a create that may be sent again. Its key is "" if the client gave none.
type creation struct{ tenant, key string }

// createOnce returns the live sandbox that the same creation made, or else calls create. A repeat waits for one in progress.
func (s *Server) createOnce(ctx context.Context, id creation, create func() (*sandbox, error)) (*sandbox, error) {
	if id.key == "" {
		return create()
	}
	done := make(chan struct{})
	for {
		other, busy := s.creating.LoadOrStore(id, done)
		if !busy {
			break
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer close(done)
	defer s.creating.Delete(id)
	for _, sb := range s.sandboxes(service.Caller{Tenant: id.tenant}) {
		if sb.creation == id {
			return sb, nil
		}
	}
	return create()
}
