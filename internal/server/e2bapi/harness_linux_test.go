package e2bapi_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/api/client/clienttest"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// server is the real `sable serve`, whose state is in dir.
type server struct {
	*clienttest.Server
	dir string
}

func serve(t *testing.T, config string, flags ...string) *server {
	return serveIn(t, t.TempDir(), config, flags...)
}

func serveIn(t *testing.T, dir, config string, flags ...string) *server {
	s, err := clienttest.Serve(testenv.CLI(), dir, config, append(flags, "--strict=false")...)
	if err != nil {
		testenv.That(t, !strings.Contains(err.Error(), "template cannot start"), "a back end that works ("+err.Error()+")")
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Stop(); err != nil {
			t.Error(err)
		}
		for line := range strings.Lines(s.Log()) {
			if strings.Contains(line, "level=ERROR") {
				t.Error("the server logged", line)
			}
		}
	})
	return &server{s, dir}
}

// client sends its headers, which are names and values in turn.
type client struct {
	t       *testing.T
	url     string
	headers []string
}

func (s *server) tenant(t *testing.T, name string) client {
	return client{t, s.URL, []string{"X-API-Key", must(s.Key(name))}}
}

func (c client) key() string { return c.headers[1] }

func (c client) with(headers ...string) client {
	c.headers = append(c.headers[:len(c.headers):len(c.headers)], headers...)
	return c
}

func (c client) stranger(headers ...string) client { return client{c.t, c.url, headers} }

// v1 is the same tenant on Sable's own API.
func (c client) v1() client { return c.stranger("Authorization", "Bearer "+c.key()) }

func (c client) open(route string, body io.Reader) *http.Response {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(c.t.Context(), method, c.url+path, body))
	request.Header.Set("Content-Type", "application/json")
	for h := c.headers; len(h) > 0; h = h[2:] {
		request.Header.Set(h[0], h[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		c.t.Fatalf("%s: %v", route, err)
	}
	c.t.Cleanup(func() { response.Body.Close() })
	return response
}

// do returns the status, a space and the body.
func (c client) do(route, body string) string {
	c.t.Helper()
	response := c.open(route, strings.NewReader(body))
	answer, err := io.ReadAll(response.Body)
	if err != nil { // a panic would stop the server under the other subtests
		c.t.Fatalf("%s: %v after %q", route, err, answer)
	}
	return fmt.Sprint(response.StatusCode, " ", string(answer))
}

func (c client) expect(status int, words, route, body string) string {
	c.t.Helper()
	got := c.do(route, body)
	text, ok := strings.CutPrefix(got, fmt.Sprint(status, " "))
	if !ok || !strings.Contains(text, words) {
		c.t.Fatalf("%.200s %.200s: got %.600s, want %d with %q", route, body, got, status, words)
	}
	return text
}

// box is a client of a sandbox's daemon.
type box struct {
	client
	SandboxID, EnvdAccessToken, TrafficAccessToken, Domain string
}

func (c client) box(status int, route, body string) (b box) {
	c.t.Helper()
	if err := json.Unmarshal([]byte(c.expect(status, "", route, body)), &b); err != nil {
		c.t.Fatal(err)
	}
	b.client = c.stranger("E2b-Sandbox-Id", b.SandboxID, "X-Access-Token", b.EnvdAccessToken)
	return b
}

func (c client) create(body string) box {
	c.t.Helper()
	return c.box(http.StatusCreated, "POST /v2/sandboxes", body)
}

func (b box) path() string { return "/sandboxes/" + b.SandboxID }

func (b box) interpreter() client { return b.with("E2b-Sandbox-Port", "49999") }

func framed(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

func (c client) streaming() client { return c.with("Content-Type", "application/connect+json") }

// messages returns the next of a stream at each call.
func (c client) messages(path, request string) func() string {
	c.t.Helper()
	body := c.streaming().open("POST "+path, strings.NewReader(framed(request))).Body
	return func() string {
		c.t.Helper()
		var header [5]byte
		var message bytes.Buffer
		_, err := io.ReadFull(body, header[:])
		if err == nil {
			_, err = io.CopyN(&message, body, int64(binary.BigEndian.Uint32(header[1:])))
		}
		if err != nil {
			c.t.Fatalf("%s %s: %v", path, request, err)
		}
		return message.String()
	}
}

// start runs a shell line, with the tag "job".
func (c client) start(line string) func() string {
	c.t.Helper()
	return c.messages("/process.Process/Start", `{"tag":"job","process":{"cmd":"bash","args":["-c",`+string(must(json.Marshal(line)))+`]}}`)
}

// shell returns a line's output, and then any error.
func (c client) shell(line string) (out string) {
	c.t.Helper()
	for next := c.start(line); ; {
		var m struct {
			Event *struct {
				Data struct{ Stdout, Stderr []byte }
				End  struct{ Error string }
			}
			Error struct{ Code, Message string }
		}
		if err := json.Unmarshal([]byte(next()), &m); err != nil {
			c.t.Fatal(err)
		}
		if m.Event == nil {
			return out + strings.TrimSpace(m.Error.Code+" "+m.Error.Message)
		}
		out += string(m.Event.Data.Stdout) + string(m.Event.Data.Stderr) + m.Event.End.Error
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func same[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %.600q, want %.600q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func has(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("got %.3000s, which lacks %s", got, want)
		}
	}
}
