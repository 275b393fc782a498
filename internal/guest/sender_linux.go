package guest

import "github.com/sable/sable/internal/wire"

// entrySender sends entries in batches that fit a frame.
type entrySender struct {
	conn      *wire.Conn
	batch     []wire.Entry
	bytes     int
	count     int
	truncated bool
}

func (s *entrySender) add(e wire.Entry) {
	// JSON may spell each byte of a name with six.
	size := 6*(len(e.Path)+len(e.Target)) + 256
	if e.Detail != nil {
		size = 6 * e.Weight()
	}
	if s.count++; s.count > wire.MaxEntries || size > wire.MaxGuestFrame {
		s.truncated = true
		return
	}
	if s.bytes+size > wire.MaxGuestFrame {
		s.flush()
	}
	s.batch, s.bytes = append(s.batch, e), s.bytes+size
}

func (s *entrySender) flush() {
	if len(s.batch) > 0 {
		_ = s.conn.SendJSON(wire.KindEntries, s.batch) // the operation's last frame will fail too
	}
	s.batch, s.bytes = s.batch[:0], 0
}

// close sends the last batch, and returns the operation's answer.
func (s *entrySender) close() wire.Listed {
	s.flush()
	return wire.Listed{Truncated: s.truncated}
}
