package e2bserver

import (
	"net/http"
	"sync"
	"time"
)

// stream is an answer that is sent message by message. It is safe for concurrent use.
type stream struct {
	every time.Duration

	mu    sync.Mutex
	w     http.ResponseWriter // nil once the handler may have returned
	timer *time.Timer
}

// begin sends the headers and first, and from then on sends idle whenever nothing else was sent for a while.
func (x *exchange) begin(contentType string, first, idle []byte, every time.Duration) *stream {
	x.w.Header().Set("Content-Type", contentType)
	x.w.Header().Set("X-Accel-Buffering", "no") // for nginx
	s := &stream{w: x.w, every: every}
	s.mu.Lock()
	defer s.mu.Unlock()
	x.stream, s.timer = s, time.AfterFunc(every, func() { s.send(idle) })
	s.write(first)
	return s
}

// send reports no failure, since that also ends the request's context.
func (s *stream) send(message []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w != nil {
		s.write(message)
	}
}

func (s *stream) write(message []byte) {
	if _, err := s.w.Write(message); err == nil && http.NewResponseController(s.w).Flush() == nil {
		s.timer.Reset(s.every)
	}
}

// stop lets nothing more be sent. s may be nil.
func (s *stream) stop() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.w = nil
	s.timer.Stop()
}

// end sends the last message.
func (x *exchange) end(last []byte) error {
	x.stream.stop()
	_, _ = x.w.Write(last) // a client that is gone cannot be told so
	return nil
}
