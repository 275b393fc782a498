package httpapi

import (
	"bytes"
	"io"
	"net/http"

	"github.com/sable/sable/internal/api"
)

func errTooLarge() error {
	return api.TooLarge.Errorf("the body is larger than %d MiB; send large files with PUT /v1/sandboxes/{id}/files, which streams", api.MaxBody>>20)
}

// reserveBody counts the most that a request's body can take in memory against its tenant, until release.
func (s *Server) reserveBody(x *exchange) (release func(), err error) {
	size := x.r.ContentLength
	if size > api.MaxBody {
		return nil, errTooLarge()
	} else if size < 0 {
		size = api.MaxBody
	}
	return s.Service.Buffer(x.caller, size)
}

// readJSON reads a body in full and within its limits, and puts it back for the route to decode.
func readJSON(r *http.Request) error {
	data, err := io.ReadAll(io.LimitReader(r.Body, api.MaxBody+1))
	if err != nil {
		return err
	}
	if len(data) > api.MaxBody {
		return errTooLarge()
	}
	r.Body = io.NopCloser(bytes.NewReader(data))
	// `curl -d` calls JSON a form. Browsers, which that header guards against elsewhere, have no key.
	r.Header.Set("Content-Type", "application/json")
	return api.CheckShape(data)
}
