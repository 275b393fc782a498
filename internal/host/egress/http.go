package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/textproto"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

const (
	idleTimeout = 5 * time.Minute
	// hangUpGrace is how long a reply may go on after the client stops sending.
	hangUpGrace = 30 * time.Second
)

// httpSession serves the HTTP/1 requests of one client. Each is parsed, judged
// and written afresh, so a server never sees the client's own framing, and a
// later request on the connection is checked like the first. Redirects go back
// to the client.
type httpSession struct {
	s      *stream
	client *peekConn
	fixed  target // where a tunnel leads; zero for a client of the proxy
	secure bool   // the tunnel's TLS was opened

	transport *http.Transport
	last      target // of the previous request

	mu    sync.Mutex
	first net.Conn // a tunnel's connection to the server, until it is used
}

func (h *httpSession) serve() {
	h.transport = &http.Transport{
		DialContext:            func(_ context.Context, _, address string) (net.Conn, error) { return h.dial(address, false) },
		DialTLSContext:         func(_ context.Context, _, address string) (net.Conn, error) { return h.dial(address, true) },
		DisableCompression:     true,
		MaxConnsPerHost:        1,
		MaxResponseHeaderBytes: 1 << 20,
	}
	defer h.transport.CloseIdleConnections()
	for h.next() {
	}
	// Over TLS this sends the alert that marks a complete reply.
	_ = h.client.SetWriteDeadline(time.Now().Add(messageTimeout))
	_ = h.client.CloseWrite()
}

func (h *httpSession) dial(address string, secure bool) (net.Conn, error) {
	g := h.s.g
	t, err := parseTarget(address, 0)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	conn := h.first
	h.first = nil
	h.mu.Unlock()
	if conn == nil {
		if conn, err = h.s.connect(t); err != nil {
			return nil, err
		}
	}
	if !secure {
		return conn, nil
	}
	ctx, cancel := context.WithTimeout(h.s.ctx, dialTimeout)
	defer cancel()
	verified := tls.Client(conn, &tls.Config{ServerName: t.host.String(), RootCAs: g.roots})
	if err := verified.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			return nil, g.denyWith(t, "the server's TLS certificate could not be verified",
				"do not retry, and ask the operator to name its CA in Sable's own SSL_CERT_FILE")
		}
		return nil, failure("the TLS handshake with the server failed")
	}
	return verified, nil
}

// next serves one request, and reports whether another may follow.
func (h *httpSession) next() bool {
	_ = h.client.SetReadDeadline(time.Now().Add(idleTimeout))
	if _, err := h.client.r.Peek(1); err != nil {
		return false
	}
	_ = h.client.SetReadDeadline(time.Now().Add(messageTimeout))
	req, hosts, err := readRequest(h.client)
	_ = h.client.SetReadDeadline(time.Time{})
	if err != nil {
		if h.fixed.port != 0 {
			_ = h.s.g.deny(h.fixed, "the request is not valid HTTP/1, so its Host cannot be checked")
		}
		h.answer(http.StatusBadRequest, "the request is not valid HTTP/1")
		return false
	}
	t, secure, err := h.destination(req, hosts)
	switch {
	case err != nil:
		h.fail(err)
		return false
	case req.Method == http.MethodConnect:
		h.connect(t)
		return false
	}
	return h.forward(req, t, secure)
}

// readRequest also returns the Host headers, which net/http drops.
func readRequest(c *peekConn) (*http.Request, []string, error) {
	head, err := peekHead(c)
	if err != nil {
		return nil, nil, err
	}
	_, lines, _ := bytes.Cut(head, []byte("\n"))
	header, err := textproto.NewReader(bufio.NewReader(bytes.NewReader(lines))).ReadMIMEHeader()
	if err != nil {
		return nil, nil, err
	}
	req, err := http.ReadRequest(c.r)
	if err != nil {
		return nil, nil, err
	}
	// An opaque URL is written out verbatim, and so could hold another.
	if req.ProtoMajor != 1 || req.URL.Opaque != "" {
		return nil, nil, errors.New("not an HTTP/1 request for a path or a URL")
	}
	return req, header["Host"], nil
}

// destination returns where req goes, provided that it names no other host.
func (h *httpSession) destination(req *http.Request, hosts []string) (t target, secure bool, err error) {
	g := h.s.g
	t, secure = h.fixed, h.secure
	connect := req.Method == http.MethodConnect
	if t.port == 0 {
		port := uint16(443)
		secure = req.URL.Scheme == "https"
		if req.URL.Scheme == "http" {
			port = 80
		} else if !secure && !connect {
			return t, false, failure("this is a proxy; it takes CONNECT, or an http or https URL")
		}
		if t, err = parseTarget(req.URL.Host, port); err != nil {
			return t, false, g.denyMalformed(req.URL.Host, 0, err)
		}
		if connect {
			return t, false, nil // Its Host header goes no further.
		}
	} else if connect {
		return t, false, g.deny(t, "CONNECT through an allowed host is not allowed")
	}
	if req.URL.Host != "" {
		hosts = append(hosts, req.URL.Host)
	}
	for _, raw := range hosts {
		named, err := parseTarget(raw, t.port)
		if err != nil {
			return t, false, g.denyMalformed(raw, t.port, err)
		}
		if named.port != t.port || !t.isCalled(named.host) {
			return t, false, g.deny(named, "the request's Host is not "+t.String()+", to which it was sent")
		}
	}
	return t, secure, nil
}

func (h *httpSession) connect(t target) {
	h.transport.CloseIdleConnections()
	server, err := h.s.connect(t)
	if err != nil {
		h.fail(err)
		return
	}
	defer server.Close()
	if _, err := io.WriteString(h.client, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		h.s.tunnel(h.client, server, t)
	}
	_ = h.s.Close() // A tunnel that ended well has said so itself.
}

func (h *httpSession) forward(req *http.Request, t target, secure bool) bool {
	if t != h.last {
		h.transport.CloseIdleConnections()
		h.last = t
	}
	out := outgoing(h.s.ctx, req, t, secure)
	var masks *masks
	if secure {
		masks = swapSecrets(out, h.s.g.secretsFor(t), &h.s.g.cfg)
	}
	if strings.EqualFold(req.Header.Get("Expect"), "100-continue") {
		if _, err := io.WriteString(h.client, "HTTP/1.1 100 Continue\r\n\r\n"); err != nil {
			return false
		}
	}
	body := &requestBody{r: req.Body, read: make(chan struct{})}
	if req.Body == http.NoBody {
		body.finish()
	} else {
		out.Body = io.NopCloser(body)
	}
	upgrading := out.Header.Get("Upgrade") != ""
	watched := make(chan struct{})
	if !upgrading {
		go h.watchHangUp(body.read, watched)
	}

	resp, err := h.transport.RoundTrip(out)
	if err != nil {
		h.fail(err)
		return false
	}
	defer resp.Body.Close()
	if err := masks.response(resp, func(bytes int) error { return h.s.g.spendUnpacked(h.s.ctx, t, bytes) }); err != nil {
		h.fail(err)
		return false
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		if upgrading && body.finished() {
			h.switchProtocols(resp, masks)
		}
		return false
	}
	// The rest of an unread body would be taken for the next request.
	again := !req.Close && !upgrading && req.ProtoMinor > 0 && body.finished()
	if err := writeResponse(h.client, req, resp, again); err != nil {
		_ = h.s.Close() // now, so that the reply does not look complete
		return false
	}
	if again {
		_ = h.client.SetReadDeadline(time.Unix(1, 0))
		<-watched
	}
	return again
}

// watchHangUp ends the stream some time after the client has stopped sending,
// or a server that never answers would hold its place under the cap.
func (h *httpSession) watchHangUp(bodyRead <-chan struct{}, done chan<- struct{}) {
	defer close(done)
	select {
	case <-bodyRead:
	case <-h.s.ctx.Done():
		return
	}
	_, err := h.client.r.Peek(1)
	switch {
	case errors.Is(err, io.EOF):
		timer := time.AfterFunc(hangUpGrace, h.s.cancel)
		context.AfterFunc(h.s.ctx, func() { timer.Stop() })
	case err != nil && !errors.Is(err, os.ErrDeadlineExceeded):
		h.s.cancel()
	}
}

// switchProtocols carries a WebSocket, once the server has agreed to one.
func (h *httpSession) switchProtocols(resp *http.Response, masks *masks) {
	server, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || !strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") || writeHead(h.client, resp) != nil {
		return
	}
	go func() {
		_ = egressmsg.Copy(server, h.client)
		h.s.cancel()
	}()
	if masks != nil {
		_ = masks.copyFrames(h.client, server)
		return
	}
	_ = egressmsg.Copy(h.client, server)
}

func (h *httpSession) fail(err error) {
	if denied, ok := errors.AsType[*denial](err); ok {
		h.answer(http.StatusForbidden, denied.Error())
	} else if failed, ok := errors.AsType[failure](err); ok {
		h.answer(http.StatusBadGateway, failed.Error())
	} else {
		// The transport's errors can quote the server's reply, and so a secret.
		h.answer(http.StatusBadGateway, "the request to the server failed")
	}
}

// answer sends Sable's own last reply.
func (h *httpSession) answer(status int, text string) {
	text = "sable: " + text + "\n"
	_ = h.client.SetWriteDeadline(time.Now().Add(messageTimeout))
	_, _ = fmt.Fprintf(h.client, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		status, http.StatusText(status), len(text), text)
}
