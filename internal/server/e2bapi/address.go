package e2bapi

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/server/httpx"
)

// local is a domain that needs no DNS and that no page can rebind.
const local = "localhost"

// target is the sandbox and the port that a request names. Its id is "" if it names none.
type target struct {
	id     string
	port   int
	byName bool
	secret string // the label before "localhost"
}

// isHost reports whether text could be a Host header, or is "".
func isHost(text string) bool {
	return len(text) <= 255 && strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789-_.:[]") == ""
}

// isNamed reports whether host lies in a domain that is wholly the server's.
func (s *Server) isNamed(host string) bool {
	name := httpx.Hostname(host)
	_, domain, _ := strings.Cut(name, ".")
	return strings.HasSuffix(name, "."+local) || slices.Contains(s.domains, domain)
}

// targetOf reads a host name like PORT-ID.DOMAIN, or else the headers. The name
// comes first, so that a sandbox's page reaches nothing else from its origin.
func (s *Server) targetOf(r *http.Request) target {
	label, domain, _ := strings.Cut(httpx.Hostname(r.Host), ".")
	number, id, _ := strings.Cut(label, "-")
	if port, err := strconv.ParseUint(number, 10, 16); err == nil && id != "" && s.isNamed(r.Host) {
		return target{id: id, port: int(port), byName: true, secret: strings.TrimSuffix(domain, "."+local)}
	}
	port, _ := strconv.ParseUint(cmp.Or(r.Header.Get("E2b-Sandbox-Port"), strconv.Itoa(envdPort)), 10, 16) // no port is 0
	return target{id: r.Header.Get("E2b-Sandbox-Id"), port: int(port)}
}

// namesHoldSecrets is true beneath "localhost". A certificate's wildcard covers one label, which leaves no room for one.
func (s *Server) namesHoldSecrets() bool { return len(s.domains) == 0 }

// domainFor is where a client that came by r finds a sandbox by name. There is always one,
// or the SDK would send code and tokens to E2B's own service.
func (s *Server) domainFor(r *http.Request, secret string) string {
	_, domain, _ := strings.Cut(httpx.Hostname(r.Host), ".")
	switch {
	case s.namesHoldSecrets():
		domain = secret + "." + local
	case !slices.Contains(s.domains, domain):
		domain = s.domains[0]
	}
	if port := (&url.URL{Host: r.Host}).Port(); port != "" {
		return domain + ":" + port
	}
	return domain
}
