// Package egressmsg is what the relay in a sandbox and the gateway on the host
// share: the relay's configuration, the messages that open a stream, and the
// loop that joins two connections.
package egressmsg

import (
	"fmt"
	"io"
	"net/netip"

	"github.com/sable/sable/internal/protocol"
)

// Where the code finds the relay.
const (
	ResolverIP = "127.0.0.53"
	// ProxyAddr has a port that no common server wants and that lies above
	// Linux's ephemeral range.
	ProxyAddr = ResolverIP + ":61080"

	// SharedProxyAddr takes its place on a loopback that may have another sandbox's relay.
	SharedProxyAddr = ResolverIP + ":61081"
	// TrustDir, in the guest's runtime folder, holds BundleFile, CAFile and JavaFile.
	TrustDir   = "tls"
	BundleFile = "ca-bundle.pem"
	CAFile     = "ca.pem"
	JavaFile   = "cacerts"
)

// SystemRoots are where Debian and Alpine, Fedora, SUSE and others keep the system's bundle of certificates.
var SystemRoots = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// Config is all that the guest learns of the policy. It holds no secret, and
// the host relies on none of it.
type Config struct {
	// MaxConnections is the host's cap, from which the relay derives its own.
	MaxConnections int `json:"max_connections,omitempty"`
	// Networks are the rules that name an address or a range.
	Networks []Network `json:"networks,omitempty"`
	// CA is the PEM certificate of the sandbox's authority, if it has one.
	CA string `json:"ca,omitempty"`
	// Shared is the guest's own knowledge that its loopback has other users.
	Shared bool `json:"-"`
}

// Network is one port of a range of addresses.
type Network struct {
	Prefix netip.Prefix `json:"prefix"`
	Port   uint16       `json:"port"`
}

// Op says what a stream is for.
type Op byte

const (
	// OpLookup asks on which ports Host is allowed. A Reply ends the stream.
	OpLookup Op = iota + 1
	// OpConnect asks for Host:Port. After an OK Reply the stream is the connection.
	OpConnect
	// OpProxy has no Reply: the rest of the stream is a client of an HTTP proxy.
	OpProxy
	// OpShadowed reports that the relay can listen on none of Host's ports, or not on Port.
	// A Reply ends the stream.
	OpShadowed
	// OpDialling asks whether the relay should listen for a socket that is about to dial
	// Host:Port. If not, the host records a denial. A Reply ends the stream.
	OpDialling
	// OpDatagram is OpUnrouted for a socket that is not TCP.
	OpDatagram
	// OpUnrouted reports that a socket has dialled Host:Port, to which the sandbox
	// has no way. A Reply ends the stream.
	OpUnrouted
)

const (
	// maxPorts is the most that a Reply carries.
	maxPorts = 255
	// maxMessage has room for that many, and for a host name however JSON spells it.
	maxMessage = 2 << 10
)

// Request opens every stream. Host is not validated here.
type Request struct {
	Op   Op
	Port uint16
	Host string
}

// Write sends r as one frame.
func (r Request) Write(stream io.ReadWriter) error {
	return protocol.NewConn(stream, maxMessage).SendJSON(protocol.KindRequest, r)
}

// ReadRequest reads one request and not a byte more.
func ReadRequest(stream io.ReadWriter) (r Request, err error) {
	err = protocol.NewConn(stream, maxMessage).Expect(protocol.KindRequest, &r)
	if err == nil && (r.Op < OpLookup || r.Op > OpUnrouted) {
		err = fmt.Errorf("unknown relay request %d", r.Op)
	}
	return r, err
}

// Reply is the host's answer. Only a lookup has Ports.
type Reply struct {
	OK    bool
	Ports []uint16
}

// Write sends r with at most maxPorts of its ports.
func (r Reply) Write(stream io.ReadWriter) error {
	r.Ports = r.Ports[:min(len(r.Ports), maxPorts)]
	return protocol.NewConn(stream, maxMessage).Answer(r, nil)
}

// ReadReply reads one reply and not a byte more.
func ReadReply(stream io.ReadWriter) (r Reply, err error) {
	err = protocol.NewConn(stream, maxMessage).Expect(protocol.KindOK, &r)
	return r, err
}
