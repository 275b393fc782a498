package e2bserver

import (
	"time"

	"github.com/sable/sable/internal/server/httpskin"
)

// stream is an answer that has begun.
type stream struct{ *httpskin.Stream }

// begin sends the headers and first, and from then on sends idle whenever nothing else was sent for a while.
func (x *exchange) begin(contentType string, first, idle []byte, every time.Duration) *stream {
	x.stream = &stream{httpskin.NewStream(x.w, contentType, idle, every)}
	x.stream.send(first)
	return x.stream
}

// send reports no failure, since that also ends the request's context.
func (s *stream) send(message []byte) { _ = s.Send(message) }

// stop lets nothing more be sent. s may be nil.
func (s *stream) stop() {
	if s != nil {
		s.Stop()
	}
}

// end sends the last message.
func (x *exchange) end(last []byte) error {
	x.stream.stop()
	_, _ = x.w.Write(last) // a client that is gone cannot be told so
	return nil
}
