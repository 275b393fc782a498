package egress

import (
	"bufio"
	"errors"
)

const (
	recordHandshake      = 0x16
	handshakeClientHello = 1
	extServerName        = 0
	extEncryptedHello    = 0xfe0d
	extEncryptedSNI      = 0xffce // the draft before it
)

var errHello = errors.New("malformed TLS ClientHello")

type clientHello struct {
	serverName string
	encrypted  bool
}

// peekHello parses a ClientHello, over however many records, without consuming
// it. r's buffer bounds its size.
func peekHello(r *bufio.Reader) (clientHello, error) {
	var msg []byte
	for at := 0; ; {
		b, err := r.Peek(at + 5)
		if err != nil {
			return clientHello{}, err
		}
		size := bigEndian(b[at+3:])
		if b[at] != recordHandshake || size == 0 {
			return clientHello{}, errHello
		}
		if b, err = r.Peek(at + 5 + size); err != nil {
			return clientHello{}, err
		}
		msg = append(msg, b[at+5:]...)
		at = len(b)
		if len(msg) >= 4 && len(msg) >= 4+bigEndian(msg[1:4]) {
			return parseHello(msg)
		}
	}
}

// parseHello refuses whatever a server could read differently: bytes left
// over, or more than one name.
func parseHello(msg []byte) (clientHello, error) {
	var hello clientHello
	var bad bool
	all := fields{msg, &bad}
	kind := all.number(1)
	body := all.vector(3)
	body.take(2 + 32) // version, random
	body.vector(1)    // session id
	body.vector(2)    // cipher suites
	body.vector(1)    // compression methods
	if len(body.rest) > 0 {
		for list := body.vector(2); len(list.rest) > 0; {
			switch ext, data := list.number(2), list.vector(2); ext {
			case extEncryptedHello, extEncryptedSNI:
				hello.encrypted = true
			case extServerName:
				names := data.vector(2)
				nameKind, name := names.number(1), names.vector(2).rest
				if nameKind != 0 || len(name) == 0 || len(names.rest)+len(data.rest) > 0 || hello.serverName != "" {
					return clientHello{}, errHello
				}
				hello.serverName = string(name)
			}
		}
	}
	if bad || kind != handshakeClientHello || len(all.rest)+len(body.rest) > 0 {
		return clientHello{}, errHello
	}
	return hello, nil
}

// fields reads TLS's encoding. Reading past the end sets *bad and yields nothing.
type fields struct {
	rest []byte
	bad  *bool
}

func (f *fields) take(n int) []byte {
	if n > len(f.rest) {
		*f.bad, f.rest = true, nil
		return nil
	}
	b := f.rest[:n]
	f.rest = f.rest[n:]
	return b
}

func (f *fields) number(size int) int { return bigEndian(f.take(size)) }

func (f *fields) vector(lengthSize int) fields { return fields{f.take(f.number(lengthSize)), f.bad} }

func bigEndian(b []byte) (n int) {
	for _, c := range b {
		n = n<<8 | int(c)
	}
	return n
}
