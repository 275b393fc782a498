package e2bapi

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/httpx"
)

const (
	uploadsPath   = "/templates/uploads/"
	uploadPattern = "PUT " + uploadsPath + "{hash}"
	ticketLife    = time.Hour
)

// ticket is the credential in an upload's URL, to which the SDKs send no key. It stands for the key that asked
// for it, as a grant does, but only for one upload. It is sealed, so the server keeps nothing and the URL tells nothing.
type ticket struct {
	Key     string
	Expires time.Time
}

// newSealer has a secret that ends with the process.
func newSealer() cipher.AEAD {
	var secret [32]byte
	_, _ = rand.Read(secret[:])                      // never fails
	block, _ := aes.NewCipher(secret[:])             // the size is right
	sealer, _ := cipher.NewGCMWithRandomNonce(block) // and so is the cipher
	return sealer
}

func offerUpload(x *exchange) error {
	hash := x.r.PathValue("hash")
	present, err := x.server.service.WantUpload(x.ctx(), x.caller, x.r.PathValue("id"), hash)
	if err != nil {
		return err
	}
	sealed := x.server.sealer.Seal(nil, nil, marshal(ticket{x.key, time.Now().Add(ticketLife)}), []byte(hash))
	link := url.URL{Scheme: "http", Host: x.r.Host, Path: uploadsPath + hash, RawQuery: "token=" + base64.RawURLEncoding.EncodeToString(sealed)}
	if httpx.IsSecure(x.r) {
		link.Scheme = "https"
	}
	return x.reply(http.StatusCreated, object{"present": present, "url": link.String()})
}

// admitTicket guards an upload.
func (x *exchange) admitTicket() error {
	if err := httpx.CheckOrigin(x.r); err != nil {
		return err
	}
	var t ticket
	sealed, _ := base64.RawURLEncoding.DecodeString(x.r.URL.Query().Get("token")) // what is left does not open
	plain, err := x.server.sealer.Open(nil, nil, sealed, []byte(x.r.PathValue("hash")))
	if err != nil || json.Unmarshal(plain, &t) != nil || time.Now().After(t.Expires) {
		return api.Unauthorized.Errorf("the upload's URL is wrong, over an hour old, or from before the server's restart; build the template again")
	}
	return x.enter(t.Key)
}

func takeUpload(x *exchange) error {
	if x.r.ContentLength < 0 {
		return errdefs.Invalidf("the upload has no Content-Length; send one")
	}
	if err := x.server.service.Upload(x.ctx(), x.caller, x.r.PathValue("hash"), x.r.ContentLength, uploadReader{x.r.Body}); err != nil {
		return err
	}
	return x.reply(http.StatusOK, nil)
}
