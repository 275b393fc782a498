package sable

import (
	"fmt"
	"path"
	"strings"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// setJavaEnv tells Java of the proxy and of the secrets' CA, since it reads neither from the usual variables.
//
// Only JAVA_TOOL_OPTIONS reaches every JVM, however it is started, and each says so on stderr. So it is left unset
// where Java can do without: there is no CA, and direct connections reach the relay.
func (s *Sandbox) setJavaEnv(proxy string) {
	hasCA := s.egress.gateway.Guest().CA != ""
	if !hasCA && (!s.info.BackendConfig.SharedLoopback || !s.spec.Network.mayReach()) {
		return
	}
	host, port, _ := strings.Cut(strings.TrimPrefix(proxy, "http://"), ":")
	options := fmt.Sprintf("-Dhttp.proxyHost=%s -Dhttp.proxyPort=%s -Dhttps.proxyHost=%[1]s -Dhttps.proxyPort=%[2]s -Dhttp.nonProxyHosts=localhost|*.localhost|127.*|[::1]|0.0.0.0|%s",
		host, port, protocol.Hostname)
	if hasCA {
		options += " -Djavax.net.ssl.trustStore=" + path.Join(s.info.BackendConfig.Runtime, egressmsg.TrustDir, egressmsg.JavaFile)
	}
	prepend(s.env, "JAVA_TOOL_OPTIONS", options, " ") // of two options the later wins
}
