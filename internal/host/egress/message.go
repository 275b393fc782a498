package egress

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

// hopHeaders concern one connection, and are not passed on.
var hopHeaders = []string{
	"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Http2-Settings", "Expect",
}

func dropHopHeaders(h http.Header) {
	for name := range strings.SplitSeq(strings.Join(h["Connection"], ","), ",") {
		h.Del(strings.TrimSpace(name))
	}
	for _, name := range hopHeaders {
		h.Del(name)
	}
}

// outgoing builds the request for the server, without its body or trailers.
func outgoing(ctx context.Context, req *http.Request, t target, secure bool) *http.Request {
	u := &url.URL{
		Scheme: "http", Host: t.String(),
		Path: req.URL.Path, RawPath: escapeRest(req.URL.RawPath), RawQuery: req.URL.RawQuery, ForceQuery: req.URL.ForceQuery,
	}
	usual := ":80"
	if secure {
		u.Scheme, usual = "https", ":443"
	}
	out := &http.Request{
		Method: req.Method, URL: u, Host: strings.TrimSuffix(u.Host, usual), Header: req.Header.Clone(),
		ContentLength: req.ContentLength, TransferEncoding: req.TransferEncoding,
	}
	dropHopHeaders(out.Header)
	// Any other upgrade, h2c above all, could carry requests for other hosts.
	if strings.EqualFold(req.Header.Get("Upgrade"), "websocket") {
		out.Header.Set("Connection", "Upgrade")
		out.Header.Set("Upgrade", "websocket")
	}
	if out.Header["User-Agent"] == nil {
		out.Header.Set("User-Agent", "") // or net/http adds its own
	}
	return out.WithContext(ctx)
}

// escapeRest escapes the bytes that a path may not hold. Given one of those,
// net/url would encode the path afresh, and so turn a %2F into a slash.
func escapeRest(path string) string {
	var b strings.Builder
	for _, c := range []byte(path) {
		if isAlnum(c) || strings.IndexByte("%/-._~!$&'()*+,;=:@[]", c) >= 0 {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}

// requestBody says when the transport has read all of a request.
type requestBody struct {
	r    io.Reader
	read chan struct{}
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.finished() {
		return 0, io.EOF
	}
	n, err := b.r.Read(p)
	if errors.Is(err, io.EOF) {
		b.finish()
	}
	return n, err
}

func (b *requestBody) finish() { close(b.read) }

func (b *requestBody) finished() bool {
	select {
	case <-b.read:
		return true
	default:
		return false
	}
}

func writeHead(w io.Writer, resp *http.Response) error {
	var head bytes.Buffer
	fmt.Fprintf(&head, "HTTP/1.1 %03d %s\r\n", resp.StatusCode, http.StatusText(resp.StatusCode))
	_ = resp.Header.Write(&head)
	head.WriteString("\r\n")
	_, err := head.WriteTo(w)
	return err
}

// writeResponse passes on resp as it arrives, without its trailers. again says
// whether the connection stays open.
func writeResponse(w io.Writer, req *http.Request, resp *http.Response, again bool) error {
	dropHopHeaders(resp.Header)
	if !again {
		resp.Header.Set("Connection", "close")
	}
	if req.Method == http.MethodHead || resp.StatusCode == http.StatusNoContent || resp.StatusCode == http.StatusNotModified {
		return writeHead(w, resp)
	}
	chunked := resp.ContentLength < 0 && req.ProtoMinor > 0
	resp.Header.Del("Content-Length")
	if chunked {
		resp.Header.Set("Transfer-Encoding", "chunked")
	} else if resp.ContentLength >= 0 {
		resp.Header.Set("Content-Length", strconv.FormatInt(resp.ContentLength, 10))
	}
	if err := writeHead(w, resp); err != nil {
		return err
	}
	if !chunked {
		return egressmsg.Copy(w, resp.Body)
	}
	if err := egressmsg.Copy(chunkWriter{bufio.NewWriter(w)}, resp.Body); err != nil {
		return err
	}
	_, err := io.WriteString(w, "0\r\n\r\n")
	return err
}

// chunkWriter sends each write at once, as one chunk.
type chunkWriter struct{ w *bufio.Writer }

func (c chunkWriter) Write(p []byte) (int, error) {
	n, err := httputil.NewChunkedWriter(c.w).Write(p)
	if err != nil {
		return n, err
	}
	return n, c.w.Flush()
}
