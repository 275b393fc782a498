package httpapi

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/audit"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/apikeys"
	"github.com/sable/sable/internal/server/service"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig is a real server on loopback, with real sandboxes, keys and audit log.
type rig struct {
	t          *testing.T
	url, proxy string
	keys       *apikeys.Store
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func serve(t *testing.T, yaml string, adjust ...func(*Options)) *rig {
	path := filepath.Join(t.TempDir(), "sable.yaml")
	if err := os.WriteFile(path, []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	log, store, logger := must(audit.Open(audit.Options{})), must(apikeys.Open()), slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
	svc, err := service.New(t.Context(), service.Options{
		Config: must(config.Load(path)), Recorder: log, Logger: logger,
		Backend: func(*config.Template) (sable.Backend, error) { return native.New(), nil },
	})
	if errors.Is(err, sable.ErrUnavailable) {
		testenv.That(t, false, "the native back end ("+err.Error()+")")
	} else if err != nil {
		t.Fatal(err)
	}
	front, proxy := httptest.NewUnstartedServer(nil), httptest.NewUnstartedServer(nil)
	options := Options{Service: svc, Logger: logger, ProxyURL: "http://" + proxy.Listener.Addr().String(), Authenticate: func(text string) (service.Caller, error) {
		key, err := store.Check(text)
		return service.Caller{Tenant: key.Tenant, Admin: key.Admin, Key: key.ID}, err
	}}
	for _, f := range adjust {
		f(&options)
	}
	s := must(New(options))
	front.Config, proxy.Config = s.HTTP(s), s.HTTP(s.Proxy())
	front.Start()
	proxy.Start()
	t.Cleanup(func() {
		err := errors.Join(svc.Close(), s.Close())
		front.Close()
		proxy.Close()
		if err = errors.Join(err, log.Close()); err != nil {
			t.Error(err)
		}
	})
	return &rig{t, front.URL, proxy.URL, store}
}

type client struct {
	t        *testing.T
	url, key string
}

// tenant returns a client with a new key. That of "admin" is an admin's.
func (r *rig) tenant(name string) *client {
	key, _, err := r.keys.Create(name, name == "admin")
	if err != nil {
		r.t.Fatal(err)
	}
	return &client{r.t, r.url, key}
}

type reply struct {
	status int
	header http.Header
	body   string
}

// open sends "METHOD /path". Headers come as name and value.
func (c *client) open(route string, body io.Reader, headers ...string) *http.Response {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(c.t.Context(), method, c.url+path, body))
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		c.t.Fatalf("%s: %v", route, err)
	}
	return response
}

func (c *client) do(route, body string, headers ...string) reply {
	c.t.Helper()
	response := c.open(route, strings.NewReader(body), headers...)
	defer response.Body.Close()
	return reply{response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

// get decodes a successful answer.
func get[T any](c *client, route, body string) (out T) {
	c.t.Helper()
	got := c.do(route, body)
	if got.status >= 300 || got.status != http.StatusNoContent && json.Unmarshal([]byte(got.body), &out) != nil {
		c.t.Fatalf("%s %.200s: got %d %.500s", route, body, got.status, got.body)
	}
	return out
}

func (c *client) ok(route, body string) {
	c.t.Helper()
	get[any](c, route, body)
}

func (c *client) refused(code api.Code, route, body string, headers ...string) reply {
	c.t.Helper()
	got, problem := c.do(route, body, headers...), api.Problem{}
	_ = json.Unmarshal([]byte(got.body), &problem)
	if problem.Code != code || problem.Status != got.status || got.header.Get("Content-Type") != problemType {
		c.t.Errorf("%.200s %.200s: got %d %.500s, want %s", route, body, got.status, got.body, code)
	}
	return got
}

// sandbox makes one and returns its path.
func (c *client) sandbox(setup string) string {
	c.t.Helper()
	return "/v1/sandboxes/" + get[api.Sandbox](c, "POST /v1/sandboxes", setup).ID
}

func (c *client) shell(sandbox, line string) string {
	c.t.Helper()
	result := get[sable.Result](c, "POST "+sandbox+"/exec", string(marshal(api.Exec{Command: line})))
	return result.Stdout + result.Stderr
}

// start starts a background command and returns its path.
func (c *client) start(sandbox string, argv ...string) string {
	c.t.Helper()
	return sandbox + "/commands/" + get[api.Command](c, "POST "+sandbox+"/commands", string(marshal(api.Exec{Argv: argv}))).ID
}

// events returns the next event of a stream at each call, and "" at its end.
func events(t *testing.T, response *http.Response) func() (name, data string) {
	t.Cleanup(func() { response.Body.Close() })
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, 8<<20)
	return func() (name, data string) {
		for lines.Scan() {
			switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
			case "event":
				name = value
			case "data":
				return name, value
			}
		}
		return "", ""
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
		t.Errorf("got %.500q, want %.500q", fmt.Sprint(got), fmt.Sprint(want))
	}
}
