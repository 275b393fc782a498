package httpx

import (
	"net/http"
	"sync"
	"time"
)

// Stream is an answer that is sent message by message. Its header goes with the
// first, so that an earlier failure can still have its status. It is safe for concurrent use.
type Stream struct {
	contentType string
	idle        []byte
	every       time.Duration

	mu    sync.Mutex
	w     http.ResponseWriter // nil once the handler may have returned
	begun bool
	timer *time.Timer
}

// NewStream returns a stream that, once it has begun, sends idle after each silence
// of every. The handler must Stop it before it returns.
func NewStream(w http.ResponseWriter, contentType string, idle []byte, every time.Duration) *Stream {
	return &Stream{w: w, contentType: contentType, idle: idle, every: every}
}

// KeepAlive counts the silence before the first message too.
func (s *Stream) KeepAlive() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restartTimer()
}

func (s *Stream) restartTimer() {
	if s.timer == nil {
		s.timer = time.AfterFunc(s.every, func() { _ = s.Send(s.idle) })
	} else {
		s.timer.Reset(s.every)
	}
}

// Send flushes a message to the client. A failure also ends the request's context.
func (s *Stream) Send(message []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w == nil {
		return nil
	}
	if !s.begun {
		s.begun = true
		s.w.Header().Set("Content-Type", s.contentType)
		s.w.Header().Set("X-Accel-Buffering", "no") // for nginx
	}
	if _, err := s.w.Write(message); err != nil {
		return err
	}
	err := http.NewResponseController(s.w).Flush()
	if err == nil {
		s.restartTimer()
	}
	return err
}

// Stop lets nothing more be sent.
func (s *Stream) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.w = nil
	if s.timer != nil {
		s.timer.Stop()
	}
}
