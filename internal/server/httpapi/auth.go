package httpapi

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/apikeys"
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

// authenticate sets the caller. Revoking the key cancels the request.
func (s *Server) authenticate(x *exchange, key string) (err error) {
	if key == "" {
		return api.Unauthorized.Errorf("there is no key; send `Authorization: Bearer KEY`, with one from `sable key create`")
	}
	x.caller, err = s.Authenticate(key)
	if errors.Is(err, apikeys.ErrUnknown) {
		return s.errBadKey()
	} else if err != nil {
		s.Logger.Error("a key could not be checked", "error", err)
		return api.Unavailable.Errorf("the server cannot read its keys; its log has more")
	}
	go s.cancelIfRevoked(x.ctx(), key, x.cancel)
	return s.conns.claim(x.r, holder{x.caller.Tenant, x.visitor}, x.caller.Admin && !x.visitor)
}

func (s *Server) cancelIfRevoked(ctx context.Context, key string, cancel context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(recheckEvery):
		}
		if _, err := s.Authenticate(key); errors.Is(err, apikeys.ErrUnknown) {
			cancel(s.errBadKey())
		}
	}
}

func (s *Server) errBadKey() error {
	if s.LogOnly {
		return api.Unauthorized.Errorf("the key is wrong, or from an earlier start; open the address that `sable audit ui` printed last")
	}
	return api.Unauthorized.Errorf("the key is wrong or was revoked; get one from `sable key create`")
}
