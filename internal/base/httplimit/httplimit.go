// Package httplimit bounds the answers that a library's HTTP client reads into memory.
package httplimit

import "net/http"

// Transport makes reading a response's body fail after Max bytes.
type Transport struct {
	Next http.RoundTripper
	Max  int64
}

func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.Next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, t.Max)
	}
	return response, err
}
