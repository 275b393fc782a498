package egress

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"
)

// minMasked keeps a very short value from riddling every reply.
const minMasked = 4

// masks are the byte strings to hide in a reply. Each is overwritten with as
// many asterisks, so lengths and ranges stay right.
type masks [][]byte

func (m *masks) add(s string) {
	if len(s) >= minMasked {
		*m = append(*m, []byte(s))
	}
}

func (m masks) atLeast(length int) masks {
	return slices.DeleteFunc(m, func(mask []byte) bool { return len(mask) < length })
}

func (m masks) overwrite(b []byte) {
	for _, mask := range m {
		for rest := b; ; {
			i := bytes.Index(rest, mask)
			if i < 0 {
				break
			}
			for j := range mask {
				rest[i+j] = '*'
			}
			rest = rest[i+len(mask):]
		}
	}
}

// partial returns the length of the longest end of b that begins a mask.
func (m masks) partial(b []byte) (longest int) {
	for _, mask := range m {
		for n := min(len(mask)-1, len(b)); n > longest; n-- {
			if bytes.HasSuffix(b, mask[:n]) {
				longest = n
			}
		}
	}
	return longest
}

func (m masks) response(resp *http.Response) {
	if len(m) == 0 {
		return
	}
	for _, values := range resp.Header {
		for i, value := range values {
			b := []byte(value)
			m.overwrite(b)
			values[i] = string(b)
		}
	}
	if resp.StatusCode == http.StatusSwitchingProtocols || resp.Body == http.NoBody {
		return
	}
	var body io.Reader = resp.Body
	// Some servers compress though they were asked not to.
	if strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") && resp.StatusCode != http.StatusPartialContent {
		resp.Header.Del("Content-Encoding")
		resp.ContentLength = -1
		body = &gunzipper{src: body}
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{&maskReader{src: body, masks: m}, resp.Body}
}

// gunzipper puts off reading the gzip header, so that a reply's head need not
// wait for its body.
type gunzipper struct {
	src io.Reader
	z   *gzip.Reader
}

func (g *gunzipper) Read(p []byte) (n int, err error) {
	if g.z == nil {
		if g.z, err = gzip.NewReader(g.src); err != nil {
			return 0, err
		}
	}
	return g.z.Read(p)
}

// maskReader holds back only bytes that could begin a mask, so that streamed
// events are not delayed.
type maskReader struct {
	src   io.Reader
	masks masks
	buf   []byte
	ready int // how much of buf may be handed out
	err   error
}

func (r *maskReader) Read(p []byte) (int, error) {
	for r.ready == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.src.Read(p)
		r.buf = append(r.buf, p[:n]...)
		r.masks.overwrite(r.buf)
		if r.ready = len(r.buf); r.err == nil {
			r.ready -= r.masks.partial(r.buf)
		}
	}
	if r.ready == 0 {
		return 0, r.err
	}
	n := copy(p, r.buf[:r.ready])
	r.buf = r.buf[:copy(r.buf, r.buf[n:])]
	r.ready -= n
	return n, nil
}
