package agent

import "github.com/sable/sable/internal/protocol"

// entrySender sends entries in batches that fit a frame.
type entrySender struct {
	conn      *protocol.Conn
	batch     []protocol.Entry
	bytes     int
	count     int
	truncated bool
}

func (s *entrySender) add(e protocol.Entry) {
	// JSON may spell each byte of a name with six.
	size := 6*(len(e.Path)+len(e.Target)) + 256
	if e.Detail != nil {
		size = 6 * e.Weight()
	}
	s.count++
	if s.count > protocol.MaxEntries || size > protocol.MaxGuestFrame {
		s.truncated = true
		return
	}
	if s.bytes+size > protocol.MaxGuestFrame {
		s.flush()
	}
	s.batch, s.bytes = append(s.batch, e), s.bytes+size
}

func (s *entrySender) flush() {
	if len(s.batch) > 0 {
		_ = s.conn.SendJSON(protocol.KindEntries, s.batch) // the operation's last frame will fail too
	}
	s.batch, s.bytes = s.batch[:0], 0
}

// close sends the last batch, and returns the operation's answer.
func (s *entrySender) close() protocol.Listed {
	s.flush()
	return protocol.Listed{Truncated: s.truncated}
}
