package server

import (
	"bytes"
	"io"
	"net/http"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpskin"
)

func errTooLarge() error {
	return api.TooLarge.Errorf("the body is larger than %d MiB; send large files with PUT /v1/sandboxes/{id}/files, which streams", httpskin.MaxBody>>20)
}

// bufferedBytes is the most of a request's body that will be held in memory.
func bufferedBytes(r *http.Request, route string) (int64, error) {
	switch {
	case route == routeUpload:
		return 0, nil
	case r.ContentLength > httpskin.MaxBody:
		return 0, errTooLarge()
	case r.ContentLength < 0:
		return httpskin.MaxBody, nil
	}
	return r.ContentLength, nil
}

// readJSON reads a body in full and within its limits, and puts it back for the route to decode.
func readJSON(r *http.Request) error {
	data, err := io.ReadAll(io.LimitReader(r.Body, httpskin.MaxBody+1))
	if err != nil {
		return err
	}
	if len(data) > httpskin.MaxBody {
		return errTooLarge()
	}
	r.Body = io.NopCloser(bytes.NewReader(data))
	// `curl -d` calls JSON a form. Browsers, which that header guards against elsewhere, have no key.
	r.Header.Set("Content-Type", "application/json")
	return httpskin.CheckShape(data)
}
