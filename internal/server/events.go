package server

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpskin"
	"github.com/sable/sable/internal/service"
)

const (
	eventStreamType = "text/event-stream"
	keepAlive       = ": keep-alive\n\n"
	keepAliveEvery  = 10 * time.Second
)

// eventStream is an answer of server-sent events.
type eventStream struct{ *httpskin.Stream }

// newEventStream returns one that the caller must Stop.
func newEventStream(w *response) eventStream {
	stream := httpskin.NewStream(w, eventStreamType, []byte(keepAlive), keepAliveEvery)
	stream.KeepAlive()
	return eventStream{stream}
}

func (e eventStream) send(text string) error { return e.Send([]byte(text)) }

func event(name string, data any) string {
	return fmt.Sprintf("event: %s\ndata: %s\n\n", name, marshal(data))
}

func (e eventStream) output(piece service.Piece) error {
	chunk, id := api.Chunk{Text: string(piece.Data)}, ""
	if !utf8.Valid(piece.Data) {
		chunk.Raw = piece.Data
	}
	if piece.Seq != 0 {
		id = fmt.Sprintf("id: %d\n", piece.Seq)
	}
	return e.send(id + event(piece.Stream, chunk))
}

// endStream sends the last event, or returns err if the stream has not begun.
func (s *Server) endStream(x *exchange, stream eventStream, result *sable.Result, err error) error {
	if err == nil {
		_ = stream.send(event(api.EventResult, result)) // a client that is gone cannot be told so
	}
	if stream.Stop(); err == nil || x.w.status == 0 {
		return err
	}
	_, _ = x.w.Write([]byte(event(api.EventError, s.explain(x, err))))
	return nil
}

func (x *exchange) wantsEvents() bool {
	return strings.Contains(strings.Join(x.r.Header.Values("Accept"), ","), eventStreamType)
}

// call answers with run's result, or with an event stream if the client asks for one.
func (s *Server) call(x *exchange, run func(service.Output) (*sable.Result, error)) (*sable.Result, error) {
	if !x.wantsEvents() {
		return run(service.Output{})
	}
	stream := newEventStream(x.w)
	defer stream.Stop()
	out, flush := service.Pieces(func(name string, data []byte) error { return stream.output(service.Piece{Stream: name, Data: data}) })
	result, err := run(out)
	flush()
	return nil, s.endStream(x, stream, result, err)
}
