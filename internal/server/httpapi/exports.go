package httpapi

import (
	"net/http"
	"net/url"
	"time"

	"github.com/sable/sable/internal/server/httpx"
)

// routeExport needs no key, since a person opens it in a browser. Its token is in the query, which is not logged.
const routeExport = "GET /exports/{name}"

func (s *Server) serveExport(x *exchange) error {
	name := x.r.PathValue("name")
	file, err := s.Service.OpenExport(x.r.URL.Query().Get("token"), name)
	if err != nil {
		return err
	}
	defer file.Close()
	return httpx.Download(x.w, name, func() error {
		http.ServeContent(x.w, x.r, "", time.Time{}, file)
		return nil
	})
}

// links makes URLs for a client that reached the API under that host.
type links struct {
	proxy  proxyAddress
	host   string
	secure bool
}

func (s *Server) linksFor(r *http.Request) links {
	return links{s.proxy, r.Host, httpx.IsSecure(r)}
}

func (l links) Export(token, name string) string {
	u := url.URL{Scheme: "http", Host: l.host, Path: "/exports/" + name, RawQuery: "token=" + token}
	if l.secure {
		u.Scheme = "https"
	}
	return u.String()
}

func (l links) Port(token string) (string, error) {
	if l.proxy.base == nil {
		return "", errNoProxy()
	}
	return l.proxy.url(token, l.host), nil
}
