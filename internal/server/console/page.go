package console

import (
	"bytes"
	"crypto/rand"
	"embed"
	"net/http"
	"path"
	"strings"

	"github.com/sable/sable/internal/api"
)

//go:embed web
var web embed.FS

// The patterns of the page and its files. They are the same for everyone, and need no key.
const (
	RoutePage = "GET /{$}"
	RouteFile = "GET /console/web/{file}"
)

const nonceMark = "NONCE"

// contentPolicy also binds the frames that show HTML results, which inherit it. Their
// style sheets have the nonce, and can load nothing.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'nonce-" + nonceMark + "'; img-src data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types framed"

// mediaTypes does not depend on the machine's own table, in which a script may be plain text.
var mediaTypes = map[string]string{".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8"}

// ServeFile answers RoutePage and RouteFile.
func ServeFile(w http.ResponseWriter, r *http.Request) error {
	name, mediaType := "index.html", "text/html; charset=utf-8"
	file := r.PathValue("file")
	if file != "" {
		name, mediaType = file, mediaTypes[path.Ext(file)]
	}
	data, err := web.ReadFile("web/" + name)
	if err != nil || mediaType == "" {
		return api.NotFound.Errorf("the console has no such file; load the page again")
	}
	nonce := rand.Text()
	if file == "" {
		data = bytes.ReplaceAll(data, []byte(nonceMark), []byte(nonce))
	}
	h := w.Header()
	h.Set("Content-Type", mediaType)
	h.Set("Content-Security-Policy", strings.Replace(contentPolicy, nonceMark, nonce, 1))
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "same-origin") // with none at all, a browser may send "Origin: null"
	h.Set("X-DNS-Prefetch-Control", "off")
	_, err = w.Write(data)
	return err
}
