// Package httpskin holds what Sable's own API and E2B's do alike on the wire:
// the bounds on a request, streamed answers and downloads.
package httpskin

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/sable/sable/internal/api"
)

// MaxHeaders bounds a request's headers, with its request line.
const MaxHeaders = 32 << 10

// CheckHeaders refuses a request that is over MaxHeaders.
func CheckHeaders(r *http.Request) error {
	size := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	if size > MaxHeaders {
		return api.HeadersTooLarge.Errorf("the URL and headers take more than %d KiB; send less", MaxHeaders>>10)
	}
	return nil
}

// CheckOrigin refuses a request that a page of another origin has sent.
func CheckOrigin(r *http.Request) error {
	for _, origin := range r.Header.Values("Origin") {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || !strings.EqualFold(u.Host, r.Host) {
			return api.Forbidden.Errorf("pages from other origins may not call this server; call it from a program")
		}
	}
	return nil
}

// Hostname returns a host with no port, in the form in which names are compared.
func Hostname(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}
