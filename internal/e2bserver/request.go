package e2bserver

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/server/httpskin"
)

// smallBody is read without counting against the tenant. JavaScript often sends no
// length, and to count the most for each such request would allow only a few at once.
const smallBody = 64 << 10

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

// number returns a query's parameter, or otherwise if it has none.
func (x *exchange) number(name string, otherwise int64) (int64, error) {
	text := x.r.URL.Query().Get(name)
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, fault.Invalidf("%s is %.40q; give a whole number, 0 or more", name, text)
	}
	return n, nil
}

// options holds a body's fields by name.
type options map[string]json.RawMessage

// only refuses any other option that asks for something, since to ignore it would be a silent success.
func (o options) only(prefix string, known ...string) error {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if !slices.Contains(known, name) && !slices.Contains([]string{"null", "false", `""`, "[]", "{}"}, string(o[name])) {
			return unsupported("the option "+strconv.Quote(prefix+name[:min(len(name), 40)]), "leave it out")
		}
	}
	return nil
}

func isFalse(b *bool) bool { return b != nil && !*b }
