package httpapi

import (
	"net"
	"net/http"
	"net/netip"
	"slices"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpx"
)

// checkName keeps out a web page whose name was rebound to this address, which shows in Host.
// No browser reaches a Unix socket, and no address can be rebound.
func (s *Server) checkName(r *http.Request) error {
	name := httpx.Hostname(r.Host)
	_, notAddress := netip.ParseAddr(name)
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	known := slices.ContainsFunc(s.Hosts, func(host string) bool { return httpx.Hostname(host) == name })
	if notAddress != nil && name != "localhost" && !unix && !known {
		return api.Forbidden.Errorf("this server does not answer to the name %.100q; use its address, or start it with `sable serve --hostname`", name)
	}
	return nil
}
