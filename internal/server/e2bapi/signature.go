package e2bapi

import (
	"crypto/sha256"
	"encoding/base64"
	"hash"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/sable/sable/internal/api"
)

// admitSignature guards a signed URL. Under E2B_SANDBOX_URL that names no sandbox, so the signature must find it.
func (x *exchange) admitSignature() error {
	query := x.r.URL.Query()
	signature, operation, expiry := query.Get("signature"), "read", ""
	if signature == "" {
		return api.Unauthorized.Errorf("there is no access token and no signature; get a URL from the SDK's download or upload URL call")
	}
	// Either could otherwise hold a colon, and shift what was signed.
	if err := checkUserName(query.Get("username")); err != nil {
		return err
	}
	if text := query.Get("signature_expiration"); text != "" {
		at, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return errSignature()
		} else if at < time.Now().Unix() {
			return api.Unauthorized.Errorf("signature is already expired") // clients compare E2B's exact words
		}
		expiry = ":" + text
	}
	if x.r.Method == http.MethodPost {
		operation = "write"
	}
	start := sha256.New() // hashed once, however many tokens are tried
	_, _ = io.WriteString(start, query.Get("path")+":"+operation+":"+query.Get("username")+":")
	signed := func(g grant) bool {
		h, err := start.(hash.Cloner).Clone()
		if err != nil {
			return false
		}
		_, _ = io.WriteString(h, g.access+expiry)
		return equal(signature, "v1_"+base64.RawStdEncoding.EncodeToString(h.Sum(nil)))
	}
	for _, sb := range x.server.candidates(x.target.id) {
		if g, ok := sb.find(signed); ok {
			return x.admitGrant(sb, g)
		}
	}
	return errSignature()
}

func errSignature() error {
	return api.Unauthorized.Errorf("the signature is wrong, or its sandbox has ended; get a new URL")
}

func (s *Server) candidates(id string) []*sandbox {
	if id != "" {
		return []*sandbox{s.lookUp(id)}
	}
	return s.sandboxes(anyTenant)
}
