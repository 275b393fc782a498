package server

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpskin"
)

// checkHost keeps web pages out. A page from another site shows in Origin, and
// one whose name was rebound to this address shows in Host. No browser reaches
// a Unix socket, and no address can be rebound.
func (s *Server) checkHost(r *http.Request) error {
	return cmp.Or(s.checkName(r), httpskin.CheckOrigin(r))
}

func (s *Server) checkName(r *http.Request) error {
	name := httpskin.Hostname(r.Host)
	_, notAddress := netip.ParseAddr(name)
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	known := slices.ContainsFunc(s.Hosts, func(host string) bool { return httpskin.Hostname(host) == name })
	if notAddress != nil && name != "localhost" && !unix && !known {
		return api.Forbidden.Errorf("this server does not answer to the name %.100q; use its address, or start it with --hostname", name)
	}
	return nil
}
