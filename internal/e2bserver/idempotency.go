package e2bserver

import "context"

// creation names a create that may be sent again. Its key is "" if the client gave none.
type creation struct{ tenant, key string }

// once returns the sandbox that the same creation made, if that lives. Otherwise a repeat waits until done.
func (s *Skin) once(ctx context.Context, id creation) (made *sandbox, done func(), err error) {
	for id.key != "" {
		s.mu.Lock()
		for _, b := range s.sandboxes {
			if b.creation == id && b.Err() == nil {
				made = b
			}
		}
		over, underWay := s.creations[id]
		if made == nil && !underWay {
			over = make(chan struct{})
			s.creations[id] = over
		}
		if s.mu.Unlock(); made != nil {
			return made, nil, nil
		} else if !underWay {
			return nil, func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.creations, id)
				close(over)
			}, nil
		}
		select {
		case <-over:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
	return nil, func() {}, nil
}
