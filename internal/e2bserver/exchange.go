package e2bserver

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/server/httpskin"
	"github.com/sable/sable/internal/service"
)

// smallBody is read without counting against the tenant. JavaScript often sends no
// length, and to count the most for each such request would allow only a few at once.
const smallBody = 64 << 10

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

// enter checks a key, and counts the request against its tenant.
func (x *exchange) enter(key string) (err error) {
	if x.caller, err = x.Authenticate(key); err != nil {
		return err
	}
	leave, err := x.skin.service.Enter(x.caller, 0)
	if err == nil {
		x.key, x.undo = key, append(x.undo, leave)
	}
	return err
}

// admitKey guards the control plane.
func (x *exchange) admitKey() error {
	if err := httpskin.CheckOrigin(x.r); err != nil {
		return err
	}
	key := x.r.Header.Get("X-Api-Key")
	if key == "" {
		return api.Unauthorized.Errorf("there is no key; set E2B_API_KEY to one from `sable key create`")
	}
	return x.enter(key)
}

// slurp reads r to its end, which is also what lets net/http notice a client that hangs up.
// size is -1 if it is not known. The bytes count against the tenant until release.
func (x *exchange) slurp(r io.Reader, size int64) (data []byte, release func(), err error) {
	if size > httpskin.MaxBody {
		return nil, nil, errTooLarge()
	} else if size < 0 {
		size = httpskin.MaxBody
	}
	var buffer bytes.Buffer
	if _, err := buffer.ReadFrom(io.LimitReader(r, smallBody+1)); err != nil || buffer.Len() <= smallBody {
		return buffer.Bytes(), func() {}, err
	}
	if release, err = x.skin.service.Buffer(x.caller, size); err != nil {
		return nil, nil, err
	}
	if _, err = buffer.ReadFrom(io.LimitReader(r, httpskin.MaxBody-smallBody)); err == nil && buffer.Len() > httpskin.MaxBody {
		err = errTooLarge()
	}
	if release(); err != nil {
		return nil, nil, err
	}
	release, err = x.skin.service.Buffer(x.caller, int64(buffer.Len()))
	return buffer.Bytes(), release, err
}

func errTooLarge() error {
	return api.TooLarge.Errorf("the request is larger than %d MiB; send it in parts, or as a file", httpskin.MaxBody>>20)
}

func (x *exchange) body() ([]byte, error) {
	data, release, err := x.slurp(x.r.Body, x.r.ContentLength)
	if err == nil {
		x.undo = append(x.undo, release)
	}
	return data, err
}

// read decodes the body, which may be empty, into each of values.
func (x *exchange) read(values ...any) error {
	data, err := x.body()
	for _, value := range values {
		if err == nil && len(data) > 0 {
			err = x.decode(data, value)
		}
	}
	return err
}

func (x *exchange) decode(data []byte, value any) error {
	if err := httpskin.CheckShape(data); err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fault.Invalidf("the body is not the JSON that this call takes (%.200s); use one of E2B's 2.x SDKs", err.Error())
	}
	return nil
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
