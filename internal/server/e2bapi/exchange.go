package e2bapi

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/sable/sable/internal/server/httpx"
	"github.com/sable/sable/internal/server/service"
)

// exchange is one request and its answer.
type exchange struct {
	Guards
	*Route
	w http.ResponseWriter
	r *http.Request

	key     string
	caller  service.Caller
	sandbox *sandbox      // of a request to one
	user    account       // for whom that request acts
	stream  *httpx.Stream // once one has begun
	undo    []func()
}

func (x *exchange) ctx() context.Context { return x.r.Context() }

// untilDrain is the context of a request that could wait for ever.
func (x *exchange) untilDrain() context.Context {
	ctx, cancel := service.Until(x.ctx(), x.server.service.Draining())
	x.undo = append(x.undo, cancel)
	return ctx
}

func (x *exchange) finish() {
	x.stopStream()
	for _, step := range slices.Backward(x.undo) {
		step()
	}
}

// marshal is for types that cannot fail.
func marshal(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}

type object = map[string]any

// reply sends value as JSON, or no body if it is nil.
func (x *exchange) reply(status int, value any) error {
	if value == nil {
		x.w.WriteHeader(status)
	} else {
		httpx.Send(x.w, status, "application/json", marshal(value))
	}
	return nil
}

// begin starts a streamed answer with first, and from then on sends idle whenever nothing else was sent for a while.
func (x *exchange) begin(contentType string, first, idle []byte, every time.Duration) {
	x.stream = httpx.NewStream(x.w, contentType, idle, every)
	x.send(first)
}

// send reports no failure, since that also ends the request's context.
func (x *exchange) send(message []byte) { _ = x.stream.Send(message) }

// end sends the last message.
func (x *exchange) end(last []byte) error {
	x.stopStream()
	_, _ = x.w.Write(last) // a client that is gone cannot be told so
	return nil
}

func (x *exchange) stopStream() {
	if x.stream != nil {
		x.stream.Stop()
	}
}
