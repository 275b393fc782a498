package egress

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// maxCodings bounds the compressions that may lie within one another.
const maxCodings = 3

const errUnsearchable = failure("the server compressed its reply in a way that cannot be searched for this host's secret; " +
	"ask for the whole of it with no Range, or have the server honour Accept-Encoding: identity")

// decoders are by the names in Content-Encoding. Some servers compress though they were asked not to.
var decoders = map[string]func(io.Reader) (io.Reader, error){
	"gzip":    gunzip,
	"x-gzip":  gunzip,
	"deflate": inflate,
	"br":      func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil }, //nolint:unparam // the table's type
	"zstd": func(r io.Reader) (io.Reader, error) {
		// With no concurrency it has nothing to close. HTTP allows a window of 8 MiB.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
	},
}

// plainCodings are the names that servers give to a body that is not compressed.
var plainCodings = []string{"", "identity", "none", "binary", "utf-8", "utf8", "aws-chunked"}

func gunzip(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }

// inflate takes deflate with zlib's header, as HTTP defines it, and without, as some servers send it.
func inflate(r io.Reader) (io.Reader, error) {
	in := bufio.NewReader(r)
	head, err := in.Peek(2)
	if err != nil {
		return nil, err
	}
	if head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
		return zlib.NewReader(in)
	}
	return flate.NewReader(in), nil
}

// response masks resp's headers, and has its body masked as it is read. It fails if the body cannot be searched.
// spend is told of all that is decompressed, and its error ends the body.
func (m *masks) response(resp *http.Response, spend func(bytes int) error) error {
	if m == nil {
		return nil
	}
	var err error
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols:
		if resp.Header.Get(socketExtensions) != "" {
			err = errUnsearchable
		}
	case resp.Body != http.NoBody:
		err = m.body(resp, spend)
	}
	header := make(http.Header, len(resp.Header))
	for name, values := range resp.Header {
		for i, value := range values {
			values[i] = m.text(value)
		}
		header[m.text(name)] = values
	}
	resp.Header = header
	return err
}

func (m *masks) body(resp *http.Response, spend func(bytes int) error) error {
	codings := strings.Split(strings.ToLower(strings.Join(resp.Header.Values("Content-Encoding"), ",")), ",")
	var body io.Reader = resp.Body
	nested := 0
	for _, coding := range slices.Backward(codings) {
		coding = strings.TrimSpace(coding)
		if slices.Contains(plainCodings, coding) {
			continue
		}
		nested++
		if decoders[coding] == nil || nested > maxCodings || resp.StatusCode == http.StatusPartialContent {
			return errUnsearchable
		}
		body = &decompressor{src: body, open: decoders[coding], spend: spend}
	}
	if nested > 0 {
		resp.Header.Del("Content-Encoding")
		resp.ContentLength = -1
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{&maskReader{src: body, masker: masker{masks: m}}, resp.Body}
	return nil
}

// decompressor puts off reading the format's header, so that a reply's head need not wait for its body.
type decompressor struct {
	src   io.Reader
	open  func(io.Reader) (io.Reader, error)
	spend func(bytes int) error
	plain io.Reader
}

func (d *decompressor) Read(p []byte) (int, error) {
	if d.plain == nil {
		plain, err := d.open(d.src)
		if err != nil {
			return 0, err
		}
		d.plain = plain
	}
	n, err := d.plain.Read(p)
	if stop := d.spend(n); stop != nil {
		return 0, stop
	}
	return n, err
}
