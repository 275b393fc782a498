package httpapi

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpx"
	"github.com/sable/sable/internal/server/service"
)

const (
	eventStreamType = "text/event-stream"
	keepAlive       = ": keep-alive\n\n"
	keepAliveEvery  = 10 * time.Second
)

// eventStream is an answer of server-sent events.
type eventStream struct{ *httpx.Stream }

// newEventStream returns one that the caller must Stop.
func newEventStream(w *response) eventStream {
	stream := httpx.NewStream(w, eventStreamType, []byte(keepAlive), keepAliveEvery)
	stream.KeepAlive()
	return eventStream{stream}
}

func (e eventStream) send(text string) error { return e.Send([]byte(text)) }

func event(name string, data any) string {
	return fmt.Sprintf("event: %s\ndata: %s\n\n", name, marshal(data))
}

func (e eventStream) write(stream string, data []byte) error {
	return e.output(service.Chunk{Stream: stream, Data: data})
}

func (e eventStream) output(output service.Chunk) error {
	if output.Missed > 0 {
		if err := e.send(event(api.EventGap, api.Gap{Events: output.Missed})); err != nil {
			return err
		}
	}
	chunk, id := api.Chunk{Text: string(output.Data)}, ""
	if !utf8.Valid(output.Data) {
		chunk.Raw = output.Data
	}
	if output.Seq != 0 {
		id = fmt.Sprintf("id: %d\n", output.Seq)
	}
	return e.send(id + event(output.Stream, chunk))
}

// endStream sends the last event, or returns err if the stream has not begun.
func (s *Server) endStream(x *exchange, stream eventStream, result *sable.Result, err error) error {
	if err == nil {
		_ = stream.send(event(api.EventResult, result)) // a client that is gone cannot be told so
	}
	stream.Stop()
	if err == nil || x.w.status == 0 {
		return err
	}
	_, _ = x.w.Write([]byte(event(api.EventError, s.explain(x, err))))
	return nil
}

func (x *exchange) wantsEvents() bool {
	return strings.Contains(strings.Join(x.r.Header.Values("Accept"), ","), eventStreamType)
}

// call answers with run's result, or with an event stream if the client asks for one. It then sets the writers of options, which run must use.
func (s *Server) call(x *exchange, options *sable.Options, run func() (*sable.Result, error)) (*sable.Result, error) {
	if !x.wantsEvents() {
		return run()
	}
	stream := newEventStream(x.w)
	defer stream.Stop()
	flush := service.SplitOutput(options, stream.write)
	result, err := run()
	flush()
	return nil, s.endStream(x, stream, result, err)
}
