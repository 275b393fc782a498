package egress

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"mime/quotedprintable"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/andybalholm/brotli"
	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"
)

// awkward has something for each encoding to change, and + and / in its base64.
const awkward = `sk/a+b c&"d"<e>\f=%41é😀???>>>~~~'z`

func jsonText(s string) string {
	quoted, _ := json.Marshal(s)
	return string(quoted[1 : len(quoted)-1])
}

func eachOf[T any](items []T, format string) (text string) {
	for _, item := range items {
		text += fmt.Sprintf(format, item)
	}
	return text
}

func wrap(s string, width int, lineEnd string) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(s), width)), []byte(lineEnd)))
}

func toBase64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

var encodings = map[string]func(string) string{
	"plain":            func(s string) string { return s },
	"upper case":       func(s string) string { return strings.ReplaceAll(strings.ToUpper(s), "É", "é") },
	"JSON":             jsonText,
	"JSON, slashes":    func(s string) string { return strings.ReplaceAll(jsonText(s), "/", `\/`) },
	"JSON, all":        func(s string) string { return eachOf(utf16.Encode([]rune(s)), `\u%04X`) },
	"JSON, Latin-1":    func(s string) string { return eachOf([]byte(s), `\u%04x`) },
	"JSON thrice":      func(s string) string { return jsonText(jsonText(jsonText(s))) },
	"Go":               func(s string) string { q := fmt.Sprintf("%+q", s); return q[1 : len(q)-1] },
	"C":                func(s string) string { return eachOf([]byte(s), `\x%02x`) },
	"octal":            func(s string) string { return eachOf([]byte(s), `\%03o`) },
	"JavaScript":       func(s string) string { return eachOf([]rune(s), `\u{%x}`) },
	"query":            url.QueryEscape,
	"path":             url.PathEscape,
	"URL, all":         func(s string) string { return eachOf([]byte(s), "%%%02x") },
	"URL twice":        func(s string) string { return url.QueryEscape(url.QueryEscape(s)) },
	"URL of JSON":      func(s string) string { return url.QueryEscape(jsonText(s)) },
	"HTML":             html.EscapeString,
	"HTML, names":      strings.NewReplacer("/", "&sol;", "é", "&eacute;", `"`, "&quot;", "&", "&amp;").Replace,
	"HTML, decimal":    func(s string) string { return eachOf([]rune(s), "&#%04d;") },
	"HTML, hex":        func(s string) string { return eachOf([]rune(s), "&#x%X;") },
	"JSON of HTML":     func(s string) string { return jsonText(html.EscapeString(s)) },
	"hex":              func(s string) string { return hex.EncodeToString([]byte(s)) },
	"hex, spaced":      func(s string) string { return fmt.Sprintf("% X", s) },
	"byte values":      func(s string) string { return strings.TrimSuffix(eachOf([]byte(s), "%d, "), ", ") },
	"base32":           func(s string) string { return base32.StdEncoding.EncodeToString([]byte(s)) },
	"base64":           toBase64,
	"base64url":        func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) },
	"base64, MIME":     func(s string) string { return wrap(toBase64(s), 20, "\r\n") },
	"base64, indented": func(s string) string { return wrap(toBase64(s), 20, "\n    ") },
	"base64 in JSON":   func(s string) string { return strings.ReplaceAll(jsonText(wrap(toBase64(s), 20, "\n")), "/", `\/`) },
	"base64 in a URL":  func(s string) string { return url.QueryEscape(toBase64(s)) },
	"base64 of JSON":   func(s string) string { return toBase64(jsonText(s)) },
	"base64 of a URL":  func(s string) string { return toBase64(url.QueryEscape(s)) },
	"quoted-printable": func(s string) string {
		var b strings.Builder
		w := quotedprintable.NewWriter(&b)
		_, _ = io.WriteString(w, strings.Repeat(".", 50)+s)
		_ = w.Close()
		return b.String()[50:]
	},
}

// echoRig has a site whose /say route is the handler.
func echoRig(t *testing.T, handler http.HandlerFunc) (c *http.Client, placeholder string) {
	r := newRig(t, Config{Allow: []string{"api.test"}, Secrets: []string{"KEY@api.test"}}, "KEY="+awkward)
	r.mux.HandleFunc("/say", handler)
	return r.client(), r.Env("/sable")["KEY"]
}

// shown is what a mask has left, less white space and padding.
func shown(masked string) string {
	return strings.NewReplacer("*", "", "=", "", "%3D", "", "\r", "", "\n", "").Replace(masked)
}

func TestAnEncodedSecretIsMasked(t *testing.T) {
	c, placeholder := echoRig(t, func(w http.ResponseWriter, r *http.Request) {
		text := encodings[r.FormValue("as")](r.FormValue("before") + r.Header.Get("Authorization"))
		w.Header().Set("X-Seen", text)
		for piece := range slices.Chunk([]byte("("+text+")"), 7) {
			_, _ = w.Write(piece)
			_ = http.NewResponseController(w).Flush()
		}
	})
	for name, encode := range encodings {
		for _, before := range []string{"", "x", "xx"} {
			query := url.Values{"as": {name}, "before": {before}}
			resp, body := do(t, c, "GET", "https://api.test/say?"+query.Encode(), "", "Authorization", placeholder)
			// A piece may end in a few digits and a space, which are not held back.
			most := len(shown(encode(before))) + len(", ")
			if len(shown(body)) > most+len("(73 )") || len(body) != len(encode(before+awkward))+len("()") {
				t.Errorf("%s after %q: the body is %q", name, before, body)
			}
			if header := resp.Header.Get("X-Seen"); len(shown(header)) > most && name != "quoted-printable" { // whose line ends a header loses
				t.Errorf("%s after %q: the header is %q", name, before, header)
			}
		}
	}
}

func TestBasicCredentialsAreMaskedInLaterReplies(t *testing.T) {
	c, _ := echoRig(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, toBase64("git:"+awkward)+" "+toBase64(awkward+":x-oauth"))
	})
	_, body := do(t, c, "GET", "https://api.test/say", "")
	if left := shown(body); len(left) > len(toBase64("git:")+toBase64(":x-oauth")) {
		t.Errorf("got %q", body)
	}
}

type compressor interface {
	io.WriteCloser
	Flush() error
}

func TestACompressedReplyIsMaskedAsItComes(t *testing.T) {
	compressors := map[string]func(io.Writer) compressor{
		"gzip":    func(w io.Writer) compressor { return gzip.NewWriter(w) },
		"X-Gzip":  func(w io.Writer) compressor { return gzip.NewWriter(w) },
		"deflate": func(w io.Writer) compressor { return zlib.NewWriter(w) },
		"Deflate": func(w io.Writer) compressor { z, _ := flate.NewWriter(w, 1); return z },
		"br":      func(w io.Writer) compressor { return brotli.NewWriter(w) },
		"zstd":    func(w io.Writer) compressor { z, _ := zstd.NewWriter(w); return z },
	}
	heard := make(chan struct{}, 1)
	c, _ := echoRig(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "identity, "+r.FormValue("as"))
		z := compressors[r.FormValue("as")](w)
		_, _ = io.WriteString(z, "data: "+jsonText(awkward)+"\n\n")
		_ = z.Flush()
		_ = http.NewResponseController(w).Flush()
		select {
		case <-heard:
		case <-r.Context().Done():
		}
		_, _ = io.WriteString(z, "end")
		_ = z.Close()
	})
	for name := range compressors {
		resp, err := c.Get("https://api.test/say?as=" + name)
		if err != nil {
			t.Fatal(name, err)
		}
		expect(t, resp.Body, "data: "+strings.Repeat("*", len(jsonText(awkward)))+"\n\n")
		heard <- struct{}{}
		if rest := readBody(t, resp); rest != "end" {
			t.Errorf("%s: the rest is %q", name, rest)
		}
	}
}

func TestAReplyThatCannotBeSearchedIsRefused(t *testing.T) {
	c, _ := echoRig(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", r.FormValue("as"))
		if r.FormValue("as") == "gzip" {
			w.WriteHeader(http.StatusPartialContent)
		}
		_, _ = io.WriteString(w, "packed")
	})
	for _, coding := range []string{"lz4", "gzip"} {
		if resp, body := do(t, c, "GET", "https://api.test/say?as="+coding, ""); resp.StatusCode != http.StatusBadGateway || !strings.Contains(body, "secret") {
			t.Errorf("%s: got %s %q", coding, resp.Status, body)
		}
	}
}

func TestASecretIsMaskedOnAWebSocket(t *testing.T) {
	long := strings.Repeat(".", 64<<10-5)
	c, _ := echoRig(t, func(w http.ResponseWriter, r *http.Request) {
		socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1})
		if err != nil {
			return
		}
		_ = socket.Write(r.Context(), websocket.MessageText, []byte(awkward[:3]))
		_ = socket.Write(r.Context(), websocket.MessageBinary, []byte(long+toBase64(awkward+"x")))
		fragments, _ := socket.Writer(r.Context(), websocket.MessageText)
		for piece := range slices.Chunk([]byte(awkward), 5) {
			_, _ = fragments.Write(piece)
		}
		_ = fragments.Close()
		_ = socket.Close(websocket.StatusPolicyViolation, awkward)
	})
	socket, _, err := websocket.Dial(t.Context(), "wss://api.test/say", &websocket.DialOptions{HTTPClient: c, CompressionMode: websocket.CompressionContextTakeover}) //nolint:bodyclose // the library does
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(-1)
	stars := strings.Repeat("*", len(awkward))
	for _, want := range []string{awkward[:3], long + stars, stars} {
		if _, got, err := socket.Read(t.Context()); err != nil || !strings.HasPrefix(string(got), want) {
			t.Fatalf("got %q, %v", strings.TrimLeft(string(got), "."), err)
		}
	}
	if _, _, err := socket.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusPolicyViolation || !strings.Contains(err.Error(), stars) {
		t.Errorf("it ended with %v", err)
	}
}

func gzipped(data []byte) []byte {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	_, _ = z.Write(data)
	_ = z.Close()
	return b.Bytes()
}

func TestWhatIsDecompressedCountsAsTraffic(t *testing.T) {
	for coding, plain := range map[string][]byte{
		"gzip":       make([]byte, 2<<20),
		"gzip, gzip": bytes.Repeat(gzipped(nil), 100_000), // the host would work on and have nothing to send
	} {
		r := newRig(t, Config{Allow: []string{"api.test"}, Secrets: []string{"KEY@api.test"}, MaxBytes: 1 << 20}, "KEY="+awkward)
		r.mux.HandleFunc("/say", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", coding)
			_, _ = w.Write(gzipped(plain))
		})
		resp, err := r.client().Get("https://api.test/say")
		if err != nil {
			t.Fatal(err)
		}
		if n, err := io.Copy(io.Discard, resp.Body); err == nil || n > 1<<20 {
			t.Errorf("%s: got %d bytes, and %v", coding, n, err)
		}
		resp.Body.Close()
		r.wantDenial("api.test", "its 1048576 bytes")
	}
}

func TestEchoedBasicCredentialsAreMaskedWhateverTheUserName(t *testing.T) {
	c, placeholder := echoRig(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, encodings[r.FormValue("as")](r.Header.Get("Authorization")))
	})
	for _, name := range []string{"plain", "base64", "hex"} {
		for _, length := range []int{3, 4, 5, 3000} {
			credentials := toBase64(strings.Repeat("u", length) + ":" + placeholder)
			_, body := do(t, c, "GET", "https://api.test/say?as="+name, "", "Authorization", "Basic "+credentials)
			if least := len(shown(encodings[name](toBase64(awkward[3:])))); strings.Count(body, "*") < least {
				t.Errorf("%s with a name of %d bytes: the body ends in %q", name, length, body[max(len(body)-200, 0):])
			}
		}
	}
}

func TestTheCodeCannotMakeTheSearchLarge(t *testing.T) {
	r := newRig(t, Config{Allow: []string{"api.test"}, Secrets: []string{"KEY@api.test"}}, "KEY="+awkward)
	places := func(user, headers int) (total int) {
		credentials := "Basic " + toBase64(strings.Repeat("u", user)+":"+r.secrets[0].placeholder)
		req := &http.Request{Header: http.Header{"Authorization": slices.Repeat([]string{credentials}, headers)}}
		for _, n := range swapSecrets(req, r.secrets, &r.cfg).needles {
			total += len(n.places)
		}
		return total
	}
	if usual, long, many := places(3, 1), places(40_000, 1), places(3, 500); long > usual || many > usual {
		t.Errorf("it takes %d places as a rule, %d for a long name and %d for many headers", usual, long, many)
	}
}
