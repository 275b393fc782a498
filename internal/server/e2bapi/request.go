package e2bapi

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
)

// smallBody is read without counting against the tenant. JavaScript often sends no
// length, and to count the most for each such request would allow only a few at once.
const smallBody = 64 << 10

// readAll reads r to its end, which is also what lets net/http notice a client that hangs up.
// size is -1 if it is not known. The bytes count against the tenant until release.
func (x *exchange) readAll(r io.Reader, size int64) (data []byte, release func(), err error) {
	if size > api.MaxBody {
		return nil, nil, errTooLarge()
	} else if size < 0 {
		size = api.MaxBody
	}
	var buffer bytes.Buffer
	if _, err := buffer.ReadFrom(io.LimitReader(r, smallBody+1)); err != nil || buffer.Len() <= smallBody {
		return buffer.Bytes(), func() {}, err
	}
	if release, err = x.server.service.Buffer(x.caller, size); err != nil {
		return nil, nil, err
	}
	if _, err = buffer.ReadFrom(io.LimitReader(r, api.MaxBody-smallBody)); err == nil && buffer.Len() > api.MaxBody {
		err = errTooLarge()
	}
	release()
	if err != nil {
		return nil, nil, err
	}
	release, err = x.server.service.Buffer(x.caller, int64(buffer.Len()))
	return buffer.Bytes(), release, err
}

func errTooLarge() error {
	return api.TooLarge.Errorf("the request is larger than %d MiB; send it in parts, or as a file", api.MaxBody>>20)
}

func (x *exchange) body() ([]byte, error) {
	data, release, err := x.readAll(x.r.Body, x.r.ContentLength)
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
	if err := api.CheckShape(data); err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return errdefs.Invalidf("the body is not the JSON that this call takes (%.200s); use one of E2B's 2.x SDKs", err.Error())
	}
	return nil
}

// options holds a body's fields by name.
type options map[string]json.RawMessage

// only refuses any other option that is set, since to ignore it would be a silent success.
func (o options) only(prefix string, known ...string) error {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if !slices.Contains(known, name) && !slices.Contains([]string{"null", "false", `""`, "[]", "{}"}, string(o[name])) {
			return unsupported("the option "+strconv.Quote(prefix+name[:min(len(name), 40)]), "leave it out")
		}
	}
	return nil
}

func isFalse(b *bool) bool { return b != nil && !*b }
