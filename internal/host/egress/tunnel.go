package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

// linePause is how long the start of a line is held in case it is HTTP.
const linePause = 250 * time.Millisecond

type traffic int

const (
	undecided traffic = iota
	opaque
	plainHTTP
	checkedTLS
)

// tunnel carries a connection to t. None of the client's bytes reach the server
// until it is known whether they are TLS or HTTP, which name a host of their
// own and could reach another site at the same address.
func (s *stream) tunnel(client *peekConn, server net.Conn, t target) {
	stopGreeting := s.passGreeting(server)
	kind, upgraded, err := s.identify(client, server, t)
	if err != nil {
		s.cancel()
	}
	stopGreeting()
	switch {
	case err != nil:
	case kind == plainHTTP:
		(&httpSession{s: s, client: client, fixed: t, first: server}).serve()
	case kind == checkedTLS && !upgraded && len(s.g.secretsFor(t)) > 0:
		opened := tls.Server(client, s.g.ca.configs[t.host])
		_ = opened.SetDeadline(time.Now().Add(messageTimeout))
		if opened.HandshakeContext(s.ctx) != nil {
			_ = s.g.denyWith(t, "the client refused the TLS with which Sable adds this host's secret",
				"have it trust $SSL_CERT_FILE and offer HTTP/1.1")
			return
		}
		_ = opened.SetDeadline(time.Time{})
		(&httpSession{s: s, client: newPeekConn(opened), fixed: t, secure: true, first: server}).serve()
		_ = s.CloseWrite()
	default:
		egressmsg.Join(client, server, s.Gone())
	}
}

// passGreeting copies from the server while the client is being identified,
// for protocols in which the server speaks first, until stop is called.
func (s *stream) passGreeting(server net.Conn) (stop func()) {
	var stopping atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := egressmsg.Copy(s, server)
		switch {
		case stopping.Load():
		case err != nil:
			s.cancel()
		default:
			_ = s.CloseWrite()
		}
	}()
	return func() {
		stopping.Store(true)
		_ = server.SetReadDeadline(time.Unix(1, 0))
		<-done
		_ = server.SetReadDeadline(time.Time{})
	}
}

// identify judges the start of what the client sends. upgraded is true if
// PostgreSQL's request for encryption came first.
func (s *stream) identify(client *peekConn, server net.Conn, t target) (kind traffic, upgraded bool, err error) {
	web := t.port == 80 || t.port == 443
	for {
		// No deadline: clients keep spare connections, and the cap bounds them.
		first, err := client.r.Peek(1)
		if errors.Is(err, io.EOF) {
			return opaque, upgraded, nil
		}
		if err != nil {
			return undecided, false, err
		}
		if first[0] == recordHandshake {
			return checkedTLS, upgraded, s.checkHello(client, t, upgraded)
		}
		if !web && isPostgresUpgrade(client) {
			if _, err := io.CopyN(server, client, postgresUpgradeLen); err != nil {
				return undecided, false, err
			}
			upgraded = true
			continue
		}
		kind, err = s.checkLine(client, server, t, web)
		if err == nil && kind == opaque && web {
			err = s.g.deny(t, "ports 80 and 443 carry only HTTP and TLS")
		}
		return kind, upgraded, err
	}
}

func (s *stream) checkHello(client *peekConn, t target, upgraded bool) error {
	_ = client.SetReadDeadline(time.Now().Add(messageTimeout))
	hello, err := peekHello(client.r)
	_ = client.SetReadDeadline(time.Time{})
	switch {
	case err != nil:
		return s.g.deny(t, "the TLS ClientHello is malformed, incomplete or too long")
	case hello.encrypted:
		return s.g.denyWith(t, "Encrypted Client Hello hides the TLS server name", "turn that off in the client")
	case hello.serverName == "":
		// An address has no name to send, and many database drivers send none.
		if t.name == "" || upgraded {
			return nil
		}
		return s.g.deny(t, "the TLS client sent no server name")
	}
	named, err := parseHost(hello.serverName)
	if err != nil {
		return s.g.denyMalformed(hello.serverName, t.port, err)
	}
	if !t.isCalled(named) {
		return s.g.deny(target{named, t.port}, "the TLS server name is not "+t.host.String()+", to which the connection was made")
	}
	return nil
}

const postgresUpgradeLen = 8

// isPostgresUpgrade looks for an SSLRequest or a GSSENCRequest.
func isPostgresUpgrade(client *peekConn) bool {
	const start = "\x00\x00\x00\x08\x04\xd2\x16"
	_ = client.SetReadDeadline(time.Now().Add(linePause))
	defer client.SetReadDeadline(time.Time{}) //nolint:errcheck // the next read reports a dead stream
	for seen := 0; ; {
		b, err := client.peekPast(seen)
		seen = min(len(b), len(start))
		if err != nil || string(b[:seen]) != start[:seen] {
			return false
		}
		if len(b) >= postgresUpgradeLen {
			return b[seen] == 0x2f || b[seen] == 0x30
		}
	}
}

// checkLine tells HTTP from other protocols by the first line. Off the web's
// ports, a client may send part of a line and wait for an answer, so after a
// pause that part is passed on. A web server acts on no less than a whole line,
// and if the line then turns out to be a request, it never gets the rest.
func (s *stream) checkLine(client *peekConn, server net.Conn, t target, web bool) (traffic, error) {
	defer client.SetReadDeadline(time.Time{}) //nolint:errcheck // the next read reports a dead stream
	var line lineScanner
	wait := linePause
	if web {
		wait = messageTimeout
	}
	deadline := time.Now().Add(wait)
	for held, passed := 0, false; ; {
		_ = client.SetReadDeadline(deadline)
		b, err := client.peekPast(held)
		if err != nil {
			if web || errors.Is(err, io.EOF) {
				return opaque, nil
			}
			if held == 0 {
				return undecided, err
			}
		} else {
			kind := line.scan(b[held:])
			if kind == plainHTTP && passed {
				return undecided, s.g.deny(t, "an HTTP request line came too slowly for its Host to be checked")
			}
			held = len(b)
			if kind != undecided {
				return kind, nil
			}
			if !passed {
				continue
			}
		}
		if _, err := io.CopyN(server, client, int64(held)); err != nil {
			return undecided, err
		}
		held, passed, deadline = 0, true, time.Time{}
	}
}

// lineScanner recognises whatever a lenient server might take for a request
// line: blank space, a word, a space, and later on that line "HTTP/".
type lineScanner struct {
	inMethod, pastMethod bool
	last                 [5]byte
}

func (l *lineScanner) scan(b []byte) traffic {
	for _, c := range b {
		blank := c == ' ' || '\t' <= c && c <= '\r'
		switch {
		case c == '\n' && l.inMethod, c == 0:
			return opaque
		case l.pastMethod:
			copy(l.last[:], l.last[1:])
			l.last[4] = c
			if bytes.EqualFold(l.last[:], []byte("http/")) {
				return plainHTTP
			}
		case blank:
			l.pastMethod = l.inMethod
		case isToken(c):
			l.inMethod = true
		default:
			return opaque
		}
	}
	return undecided
}

func isToken(c byte) bool { return isAlnum(c) || bytes.IndexByte([]byte("!#$%&'*+-.^_`|~"), c) >= 0 }
