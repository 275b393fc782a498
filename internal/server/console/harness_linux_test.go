package console

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client"
	"github.com/sable/sable/internal/api/client/clienttest"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %.500q, want %.500q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// home is a SABLE_HOME.
type home string

func (h home) command(args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.CLI(), args...)
	cmd.Env = append(os.Environ(), "SABLE_HOME="+string(h))
	return cmd
}

func (h home) sable(args ...string) string {
	return strings.TrimSpace(string(must(h.command(args...).Output())))
}

func (h home) log() string { return filepath.Join(string(h), "audit") }

// record appends to the log, as another process or a later release might.
func (h home) record(t *testing.T, entries ...auditlog.Entry) {
	w := auditlog.NewWriter(h.log())
	check(t, w.Append(entries...).Wait())
	check(t, w.Close())
}

func entry(tenant, sandbox, call, kind, body string) auditlog.Entry {
	return auditlog.Entry{Tenant: tenant, Sandbox: sandbox, Call: call, Kind: kind, Body: must(auditlog.Marshal(json.RawMessage(body)))}
}

// calls makes up n calls of one sandbox. Every tenth runs out of time.
func calls(tenant, sandbox string, n int) (entries []auditlog.Entry) {
	for i := range n {
		id := fmt.Sprintf("%s-%03d", sandbox, i)
		start := entry(tenant, sandbox, id, "call", fmt.Sprintf(`{"kind": "command", "argv": ["step", "%03d"]}`, i))
		end := entry(tenant, sandbox, id, "result", `{}`)
		end.Status = "ok"
		if i%10 == 0 {
			end.Status = "timeout"
		}
		entries = append(entries, start, end)
	}
	return entries
}

// ui starts `sable audit ui`, and returns the address that it prints.
func (h home) ui(t *testing.T) string {
	cmd := h.command("audit", "ui")
	out := must(cmd.StdoutPipe())
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGINT)
		check(t, cmd.Wait())
	})
	return strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n')))
}

// site is a real `sable serve`.
type site struct {
	home
	url string
}

func serve(t *testing.T, config string, flags ...string) site {
	if flags == nil {
		flags = []string{"--audit-files"}
	}
	dir := t.TempDir()
	server, err := clienttest.Serve(testenv.CLI(), dir, config, append(flags, "--strict=false")...)
	check(t, err)
	t.Cleanup(func() { check(t, server.Stop()) })
	return site{home(filepath.Join(dir, "home")), server.URL}
}

type user struct {
	t        *testing.T
	url, key string
}

// user has a new key. That of "admin" is an admin's.
func (s site) user(t *testing.T, tenant string) *user {
	return &user{t, s.url, s.sable("key", "create", "--tenant", tenant, fmt.Sprint("--admin=", tenant == "admin"))}
}

func (u *user) sandbox(setup api.Setup) (string, *client.Sandbox) {
	c := must(client.New(u.url, u.key))
	id := must(c.Create(u.t.Context(), setup)).ID
	return id, c.Sandbox(id)
}

func (u *user) run(box *client.Sandbox, code string, timeout api.Quantity) *sable.Result {
	return must(box.Run(u.t.Context(), api.Cell{Source: api.Source{Code: code}, Limits: api.CallLimits{Timeout: timeout}}, nil))
}

type reply struct {
	status int
	body   string
}

// do sends "METHOD /path". Headers come as name and value.
func (u *user) do(route string, headers ...string) reply { return u.send(route, "", headers...) }

func (u *user) send(route, body string, headers ...string) reply {
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequest(method, u.url+path, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+u.key)
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	request.Host = request.Header.Get("Host")
	response := must(http.DefaultTransport.RoundTrip(request))
	defer response.Body.Close()
	return reply{response.StatusCode, string(must(io.ReadAll(response.Body)))}
}

func get[T any](u *user, path string) (out T) {
	u.t.Helper()
	if got := u.do("GET " + path); got.status != http.StatusOK || json.Unmarshal([]byte(got.body), &out) != nil {
		u.t.Fatalf("%s: got %d %.500s", path, got.status, got.body)
	}
	return out
}
