package egress

import (
	"net/netip"
	"path"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// Guest returns the configuration for the sandbox's relay.
func (g *Gateway) Guest() egressmsg.Config {
	cfg := egressmsg.Config{MaxConnections: g.cfg.MaxConnections}
	for _, r := range g.policy.Load().rules {
		if r.prefix.IsValid() {
			cfg.Networks = append(cfg.Networks, egressmsg.Network{Prefix: r.prefix, Port: r.port})
		}
	}
	if g.ca != nil {
		cfg.CA = g.ca.pem
	}
	return cfg
}

// Routes returns the ranges that any rules may come to name, for netproxy.AddRoutes.
func (g *Gateway) Routes() (prefixes []netip.Prefix) {
	for _, r := range g.most.rules {
		if r.public { // not IPv6 as well, which the sandbox's kernel may lack
			prefixes = append(prefixes, netip.PrefixFrom(netip.IPv4Unspecified(), 0))
		} else if r.prefix.IsValid() {
			prefixes = append(prefixes, r.prefix)
		}
	}
	return prefixes
}

// Allows reports whether a rule covers name, on any port.
func (g *Gateway) Allows(name string) bool { return len(g.policy.Load().ports(host{name: name})) > 0 }

// SecretNames lists the variables that hold a placeholder.
func (g *Gateway) SecretNames() (names []string) {
	for _, s := range g.secrets {
		names = append(names, s.name)
	}
	return names
}

// Env returns the variables for the code. The proxy is named even when nothing
// is allowed, so that a denial has its port and an address is recorded too.
// runtime is where the code finds the guest's runtime folder.
func (g *Gateway) Env(runtime string) map[string]string {
	const proxy, direct = "http://" + egressmsg.ProxyAddr, "localhost,.localhost,127.0.0.1,127.0.0.0/8,::1,0.0.0.0," + protocol.Hostname
	env := map[string]string{
		"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": direct,
		"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct,
	}
	// pip would spend 8 seconds on asking again for an index that is denied. Its first retry is at once.
	if len(g.most.rules) == 0 {
		env["PIP_RETRIES"] = "0"
	} else if !g.Allows("pypi.org") {
		env["PIP_RETRIES"] = "1"
	}
	if g.ca != nil {
		for _, name := range []string{
			"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "npm_config_cafile",
		} {
			env[name] = path.Join(runtime, egressmsg.TrustDir, egressmsg.BundleFile)
		}
		env["NODE_EXTRA_CA_CERTS"] = path.Join(runtime, egressmsg.TrustDir, egressmsg.CAFile)
	}
	for _, s := range g.secrets {
		env[s.name] = s.placeholder
	}
	return env
}
