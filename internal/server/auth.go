package server

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/keys"
)

// recheckEvery is how soon a revocation ends the requests that are in progress.
const recheckEvery = time.Second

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
