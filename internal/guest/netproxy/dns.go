//go:build linux

package netproxy

import (
	"errors"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

const maxLookups = 16 // at once; more wait in the socket's buffer

// serveDNS answers over UDP. No answer is so long that a client would turn to TCP.
func (r *Relay) serveDNS(resolver *net.UDPConn) {
	busy := make(chan struct{}, maxLookups)
	buf := make([]byte, 1500)
	for {
		n, from, err := resolver.ReadFromUDPAddrPort(buf)
		if err != nil {
			if !retry(err) {
				return
			}
			continue
		}
		head, question, err := parseQuery(buf[:n])
		if err != nil {
			continue
		}
		busy <- struct{}{}
		go func() {
			defer func() { <-busy }()
			if msg, err := r.answer(head, question); err == nil {
				_, _ = resolver.WriteToUDPAddrPort(msg, from)
			}
		}()
	}
}

func parseQuery(message []byte) (dnsmessage.Header, dnsmessage.Question, error) {
	var p dnsmessage.Parser
	head, err := p.Start(message)
	if err != nil || head.Response || head.OpCode != 0 {
		return head, dnsmessage.Question{}, errors.New("not a query")
	}
	question, err := p.Question()
	return head, question, err
}

func (r *Relay) answer(query dnsmessage.Header, q dnsmessage.Question) ([]byte, error) {
	addr, code := r.resolve(strings.TrimSuffix(q.Name.String(), "."), q.Type)
	msg := dnsmessage.Message{Questions: []dnsmessage.Question{q}, Header: dnsmessage.Header{
		ID: query.ID, Response: true, Authoritative: true, RCode: code,
		RecursionDesired: query.RecursionDesired, RecursionAvailable: true,
	}}
	if addr.IsValid() && q.Type == dnsmessage.TypeA {
		head := dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET, TTL: 5}
		msg.Answers = []dnsmessage.Resource{{Header: head, Body: &dnsmessage.AResource{A: addr.As4()}}}
	}
	return msg.Pack()
}

// resolve asks the host about every name but the sandbox's own. It remembers no
// denial, so that each call which tries a name has that in its result.
func (r *Relay) resolve(name string, kind dnsmessage.Type) (netip.Addr, dnsmessage.RCode) {
	name = lowerASCII(name)
	switch {
	case name == "localhost", strings.HasSuffix(name, ".localhost"), strings.EqualFold(name, r.hostname):
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), dnsmessage.RCodeSuccess
	case kind == dnsmessage.TypePTR:
		// Servers look up their own address as they start. That is not egress.
		return netip.Addr{}, dnsmessage.RCodeNameError
	}
	asOf := r.names.changes.Load()
	ports, known := r.names.ports(name)
	if !known {
		reply, err := r.ask(egressmsg.Request{Op: egressmsg.OpLookup, Host: name})
		if err != nil {
			return netip.Addr{}, dnsmessage.RCodeServerFailure
		}
		if !reply.OK {
			return netip.Addr{}, dnsmessage.RCodeNameError
		}
		ports = reply.Ports
	}
	if kind != dnsmessage.TypeA {
		return netip.Addr{}, dnsmessage.RCodeSuccess
	}
	addr, ok := r.names.standIn(r, name, ports, asOf)
	if !ok {
		// An address would lead the client to the code's own server.
		_, _ = r.ask(egressmsg.Request{Op: egressmsg.OpShadowed, Host: name})
		return netip.Addr{}, dnsmessage.RCodeNameError
	}
	return addr, dnsmessage.RCodeSuccess
}

// lowerASCII leaves other bytes for the host to refuse, where strings.ToLower
// would turn the Kelvin sign into a k.
func lowerASCII(s string) string {
	b := []byte(s)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c + 'a' - 'A'
		}
	}
	return string(b)
}
