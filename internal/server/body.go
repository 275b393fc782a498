package server

import (
	"bytes"
	"io"
	"net/http"

	"github.com/sable/sable/internal/api"
)

// The limits on a JSON body. Decoding makes an object of every value, so their number is bounded too.
const (
	maxBody   = 16 << 20
	maxDepth  = 32
	maxValues = 50_000
)

func errTooLarge() error {
	return api.TooLarge.Errorf("the body is larger than %d MiB; send large files with PUT /v1/sandboxes/{id}/files, which streams", maxBody>>20)
}

// bufferedBytes is the most of a request's body that will be held in memory.
func bufferedBytes(r *http.Request, route string) (int64, error) {
	switch {
	case route == routeUpload:
		return 0, nil
	case r.ContentLength > maxBody:
		return 0, errTooLarge()
	case r.ContentLength < 0:
		return maxBody, nil
	}
	return r.ContentLength, nil
}

// readJSON reads a body in full and within its limits, and puts it back for the route to decode.
func readJSON(r *http.Request) error {
	data, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	if err != nil {
		return err
	}
	if len(data) > maxBody {
		return errTooLarge()
	}
	r.Body = io.NopCloser(bytes.NewReader(data))
	// `curl -d` calls JSON a form. Browsers, which that header guards against elsewhere, have no key.
	r.Header.Set("Content-Type", "application/json")
	return checkShape(data)
}

// checkShape bounds what decoding would build. It leaves the syntax to the decoder.
func checkShape(data []byte) error {
	depth, values, quoted := 0, 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == ']' || c == '}':
			depth--
		case c == '[' || c == '{':
			if depth++; depth > maxDepth {
				return api.InvalidRequest.Errorf("the body is nested more than %d deep; no route takes that", maxDepth)
			}
			values++
		case c == ',':
			values++
		}
		if values > maxValues {
			return api.TooLarge.Errorf("the body has more than %d values; send such data in a file", maxValues)
		}
	}
	return nil
}
