package e2bserver

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/sable/sable/internal/service"
)

// exchange is one request and its answer.
type exchange struct {
	Guards
	*Route
	w http.ResponseWriter
	r *http.Request

	key     string
	caller  service.Caller
	sandbox *sandbox // of a request to one
	stream  *stream  // once one has begun
	undo    []func()
}

func (x *exchange) ctx() context.Context { return x.r.Context() }

// untilDrain is the context of a request that could wait for ever.
func (x *exchange) untilDrain() context.Context {
	ctx, cancel := service.Until(x.ctx(), x.skin.service.Draining())
	x.undo = append(x.undo, cancel)
	return ctx
}

func (x *exchange) finish() {
	x.stream.stop()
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
		return nil
	}
	x.w.Header().Set("Content-Type", "application/json")
	x.w.WriteHeader(status)
	_, _ = x.w.Write(marshal(value)) // a client that is gone cannot be told so
	return nil
}
