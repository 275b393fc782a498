//go:build linux

package netproxy

import (
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

// resolveOverTCP serves a loopback on which another resolver may have the UDP
// port. glibc comes here when RES_OPTIONS has use-vc. If this port cannot be had
// either, the code has only the proxy, and the back end says so.
func (r *Relay) resolveOverTCP() {
	l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.ParseIP(egressmsg.ResolverIP), Port: 53})
	if err != nil {
		return
	}
	go r.accept(l, make(chan struct{}, maxLookups), func(client net.Conn) {
		defer client.Close()
		for r.answerOn(client) == nil {
		}
	})
}

func (r *Relay) answerOn(client net.Conn) error {
	_ = client.SetReadDeadline(time.Now().Add(10 * time.Second))
	var size [2]byte
	if _, err := io.ReadFull(client, size[:]); err != nil {
		return err
	}
	query := make([]byte, binary.BigEndian.Uint16(size[:]))
	if _, err := io.ReadFull(client, query); err != nil {
		return err
	}
	head, question, err := parseQuery(query)
	if err != nil {
		return err
	}
	msg, err := r.answer(head, question)
	if err == nil {
		_ = client.SetWriteDeadline(time.Now().Add(10 * time.Second))
		_, err = client.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(msg))), msg...))
	}
	return err
}
