package server

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/keys"
)

const (
	maxHeaders = 32 << 10 // with the request line
	// recheckEvery is how soon a revocation ends the requests that are in progress.
	recheckEvery = time.Second
)

func checkHeaders(r *http.Request) error {
	size := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	if size > maxHeaders {
		return api.HeadersTooLarge.Errorf("the URL and headers take more than %d KiB; send less", maxHeaders>>10)
	}
	return nil
}

func hostname(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

// checkHost keeps web pages out. A page from another site shows in Origin, and
// one whose name was rebound to this address shows in Host. No browser reaches
// a Unix socket, and no address can be rebound.
func (s *Server) checkHost(r *http.Request) error { return cmp.Or(s.checkName(r), checkOrigin(r)) }

func (s *Server) checkName(r *http.Request) error {
	name := hostname(r.Host)
	_, notAddress := netip.ParseAddr(name)
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	known := slices.ContainsFunc(s.Hosts, func(host string) bool { return hostname(host) == name })
	if notAddress != nil && name != "localhost" && !unix && !known {
		return api.Forbidden.Errorf("this server does not answer to the name %.100q; use its address, or start it with --hostname", name)
	}
	return nil
}

func checkOrigin(r *http.Request) error {
	for _, origin := range r.Header.Values("Origin") {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || !strings.EqualFold(u.Host, r.Host) {
			return api.Forbidden.Errorf("pages from other origins may not call this server; call it from a program")
		}
	}
	return nil
}

func bearer(header http.Header) string {
	scheme, key, _ := strings.Cut(header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(key)
}

// authenticate sets the caller, and until stop cancels the request if its key is revoked.
func (s *Server) authenticate(x *exchange, cancel context.CancelCauseFunc) (stop func() bool, err error) {
	key := bearer(x.r.Header)
	if key == "" {
		return nil, api.Unauthorized.Errorf("there is no key; send `Authorization: Bearer KEY`, with one from `sable key create`")
	}
	return s.checkKey(x, key, cancel)
}

// checkKey is authenticate for a key that has been found.
func (s *Server) checkKey(x *exchange, key string, cancel context.CancelCauseFunc) (stop func() bool, err error) {
	if x.caller, err = s.Authenticate(key); errors.Is(err, keys.ErrUnknown) {
		return nil, s.errBadKey()
	} else if err != nil {
		s.Logger.Error("a key could not be checked", "error", err)
		return nil, api.Unavailable.Errorf("the server cannot read its keys; its log has more")
	}
	ctx := x.ctx()
	return time.AfterFunc(recheckEvery, func() {
		for {
			if _, err := s.Authenticate(key); errors.Is(err, keys.ErrUnknown) {
				cancel(s.errBadKey())
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(recheckEvery):
			}
		}
	}).Stop, nil
}

func (s *Server) errBadKey() error {
	if s.LogOnly {
		return api.Unauthorized.Errorf("the key is wrong, or from an earlier start; open the address that `sable audit ui` printed last")
	}
	return api.Unauthorized.Errorf("the key is wrong or was revoked; get one from `sable key create`")
}
