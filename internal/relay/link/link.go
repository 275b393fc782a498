// Package link is what the relay in a sandbox and the gateway on the host
// share: the relay's configuration, the messages that open a stream, and the
// loop that joins two connections.
package link

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
)

// Where the code finds the relay.
const (
	ResolverIP = "127.0.0.53"
	// ProxyAddr has a port that no common server wants and that lies above
	// Linux's ephemeral range.
	ProxyAddr = ResolverIP + ":61080"

	// SharedProxyAddr takes its place on a loopback that may have another sandbox's relay.
	SharedProxyAddr = ResolverIP + ":61081"
	// TrustDir, in the guest's runtime folder, holds BundleFile and CAFile.
	TrustDir   = "tls"
	BundleFile = "ca-bundle.pem"
	CAFile     = "ca.pem"
)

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
	// OpShadowed reports that the relay can listen on none of Host's ports.
	// A Reply ends the stream.
	OpShadowed
)

const version = 1

// maxHost and maxPorts are the most that a message can carry.
const (
	maxHost  = 255
	maxPorts = 255
)

// Request opens every stream. Host is not validated here.
type Request struct {
	Op   Op
	Port uint16
	Host string
}

// Write sends r as version, op, port, the host's length and the host.
func (r Request) Write(w io.Writer) error {
	if len(r.Host) > maxHost {
		return fmt.Errorf("host name of %d bytes is too long", len(r.Host))
	}
	msg := binary.BigEndian.AppendUint16([]byte{version, byte(r.Op)}, r.Port)
	_, err := w.Write(append(append(msg, byte(len(r.Host))), r.Host...))
	return err
}

// ReadRequest reads one request and not a byte more.
func ReadRequest(r io.Reader) (Request, error) {
	var head [5]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Request{}, err
	}
	op := Op(head[1])
	if head[0] != version || op < OpLookup || op > OpShadowed {
		return Request{}, fmt.Errorf("unknown relay request: version %d, op %d", head[0], op)
	}
	host := make([]byte, head[4])
	if _, err := io.ReadFull(r, host); err != nil {
		return Request{}, err
	}
	return Request{Op: op, Port: binary.BigEndian.Uint16(head[2:]), Host: string(host)}, nil
}

// Reply is the host's answer. Only a lookup has Ports.
type Reply struct {
	OK    bool
	Ports []uint16
}

// Write sends r with at most maxPorts of its ports.
func (r Reply) Write(w io.Writer) error {
	ports := r.Ports[:min(len(r.Ports), maxPorts)]
	msg := []byte{0, byte(len(ports))}
	if r.OK {
		msg[0] = 1
	}
	for _, port := range ports {
		msg = binary.BigEndian.AppendUint16(msg, port)
	}
	_, err := w.Write(msg)
	return err
}

// ReadReply reads one reply and not a byte more.
func ReadReply(r io.Reader) (Reply, error) {
	var head [2]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Reply{}, err
	}
	ports := make([]byte, 2*int(head[1]))
	if _, err := io.ReadFull(r, ports); err != nil {
		return Reply{}, err
	}
	reply := Reply{OK: head[0] == 1}
	for ; len(ports) > 0; ports = ports[2:] {
		reply.Ports = append(reply.Ports, binary.BigEndian.Uint16(ports))
	}
	return reply, nil
}
