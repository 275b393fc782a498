// Package httpx holds what Sable's own API and E2B's do alike on the wire:
// the bounds on a request, streamed answers and downloads.
package httpx

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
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
			return api.Forbidden.Errorf("pages from other origins may not call this server; call it from a program, and have a reverse proxy pass on Host with its port")
		}
	}
	return nil
}

// Hostname returns a host with no port, in the form in which names are compared.
func Hostname(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

// Number returns a query's parameter, or otherwise if it has none.
func Number(query url.Values, name string, otherwise int64) (int64, error) {
	text := query.Get(name)
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, errdefs.Invalidf("%s is %.40q; give a whole number, 0 or more", name, text)
	}
	return n, nil
}

// IsSecure reports whether the client spoke HTTPS, to the server or to a reverse proxy before it.
func IsSecure(r *http.Request) bool {
	return r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https"
}
