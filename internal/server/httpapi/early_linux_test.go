package httpapi

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
)

// These tests are about answers that begin before the request's body has ended.

// send opens a connection and writes the head of a request whose body has that size.
func (c *client) send(route string, size int) (net.Conn, *bufio.Reader) {
	conn := must(net.Dial("tcp", strings.TrimPrefix(c.url, "http://")))
	c.t.Cleanup(func() { conn.Close() })
	must(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n", route, c.key, size))
	return conn, bufio.NewReader(conn)
}

// hastySite answers as soon as it has a request's head. On /echo it then repeats the body.
// On any other path it ignores the body.
const hastySite = `
import socket, sys
server = socket.create_server(("127.0.0.1", 8000))
print("ready")
while True:
    with server.accept()[0] as c:
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += c.recv(1)
        c.sendall(b"HTTP/1.0 200 OK\r\n\r\nearly ")
        c.sendall(c.recv(9) if b"/echo" in head else b"x" * 100)`

func TestAPortMayAnswerBeforeItHasTheBody(t *testing.T) {
	r := serve(t, "")
	acme := r.tenant("acme")
	sandbox := acme.sandbox("")
	events(t, acme.open("GET "+acme.start(sandbox, "python3", "-c", hastySite)+"/events", nil))()
	token := get[api.Port](acme, "POST "+sandbox+"/ports", `{"port": 8000}`).Token
	visitor := &client{t, r.proxy, ""}
	for path, want := range map[string]string{"/echo": "early late", "/ignore": "early " + strings.Repeat("x", 100)} {
		conn, in := visitor.send("POST /"+token+path, len("late"))
		answer := must(http.ReadResponse(in, nil))
		if path == "/echo" {
			must(io.WriteString(conn, "late"))
		}
		if got, err := io.ReadAll(answer.Body); err != nil || string(got) != want {
			t.Errorf("%s: got %q, %v; want %q", path, got, err, want)
		}
	}
}

// Many clients, Python's asyncio among them, read nothing until all is sent, and give up at a failed write.
func TestARefusalReachesAClientThatSendsAllFirst(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox("")
	body := make([]byte, 40<<20)
	for route, want := range map[string]int{
		"POST " + sandbox + "/exec":             http.StatusRequestEntityTooLarge,
		"PUT " + sandbox + "/files?path=/usr/x": http.StatusForbidden,
		"PUT /v1/sandboxes/none/files?path=":    http.StatusNotFound,
	} {
		conn, in := acme.send(route, len(body))
		if _, err := conn.Write(body); err != nil {
			t.Errorf("%s: %v", route, err)
		} else if answer := must(http.ReadResponse(in, nil)); answer.StatusCode != want {
			t.Errorf("%s: got %s, want %d", route, answer.Status, want)
		}
	}
	// A client that waits has all of the refusal without sending anything.
	_, in := acme.send("POST "+sandbox+"/exec", len(body))
	if problem := must(io.ReadAll(must(http.ReadResponse(in, nil)).Body)); !strings.Contains(string(problem), string(api.TooLarge)) {
		t.Errorf("got %s", problem)
	}
}

func TestAFileErrorKeepsItsCauseWhateverThePath(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox(`{"limits": {"disk": "1m"}}`)
	long := strings.Repeat("/"+strings.Repeat("n", 200), 6)
	for _, c := range []struct {
		method, path, body string
		code               api.Code
		cause              string
	}{
		{"PUT", "/usr" + long, "x", api.PermissionDenied, "read-only file system"},
		{"GET", "/tmp" + long, "", api.FileNotFound, "no such file"},
		{"PUT", "/tmp" + long, strings.Repeat("x", 2<<20), api.DiskFull, "disk"},
		{"PUT", "/tmp" + long + "/file", "x", "", ""},
		{"GET", "/tmp" + long, "", api.IsDirectory, "is a directory"},
		{"PUT", "/tmp" + long + "/file/below", "x", api.NotDirectory, "not a directory"},
		// A name that reads like a cause is none.
		{"PUT", "/tmp/" + strings.Repeat("n", 300) + ": read-only file system", "x", api.InvalidRequest, "too long"},
	} {
		got := acme.do(c.method+" "+sandbox+"/files?path="+url.QueryEscape(c.path), c.body)
		if c.code == "" {
			same(t, got.status, http.StatusNoContent)
		} else if !strings.Contains(got.body, `"`+string(c.code)+`"`) || !strings.Contains(got.body, c.cause) {
			t.Errorf("%s %.20s: got %d %s; want %s and %q", c.method, c.path, got.status, got.body, c.code, c.cause)
		}
	}
}

func TestEachClientIsToldItsOwnNameForAnOption(t *testing.T) {
	acme := serve(t, "templates: {large: {limits: {memory: 2g}}}\ntenants: {acme: {templates: [default, large], max_memory: 1g}}").tenant("acme")
	sandbox := acme.sandbox("")
	for names, want := range map[string][2]string{
		"":         {"`limits.memory`", "`allow_hosts`"},
		"flags":    {"--memory", "--allow-host"},
		"keywords": {"`memory`", "`allow_host`"},
	} {
		for memory, code := range map[string]api.Code{"1m": api.InvalidRequest, "64g": api.ExceedsTemplate} {
			var problem api.Problem
			got := acme.refused(code, "POST /v1/sandboxes", `{"limits": {"memory": "`+memory+`"}}`, api.OptionNames, names)
			if err := json.Unmarshal([]byte(got.body), &problem); err != nil || problem.Option != "limits.memory" || !strings.Contains(problem.Detail, want[0]) {
				t.Errorf("for %q, got %s", names, got.body)
			}
		}
		for setup, name := range map[string]string{`{"template": "large"}`: want[0], `{"allow_hosts": ["other.test"]}`: want[1]} {
			if got := acme.refused(api.ExceedsTemplate, "POST /v1/sandboxes", setup, api.OptionNames, names); !strings.Contains(got.body, name) {
				t.Errorf("for %q, got %s", names, got.body)
			}
		}
		got := acme.do("POST "+sandbox+"/run", `{"code": "import socket; socket.gethostbyname('denied.test')"}`, api.OptionNames, names)
		if !strings.Contains(got.body, "ask the operator for "+want[1]) {
			t.Errorf("for %q, got %s", names, got.body)
		}
	}
}

func TestWhatCannotBeMovedOrExecutedHasACode(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox("")
	acme.shell(sandbox, "mkdir -p empty full/entry")
	acme.refused(api.NotEmpty, "POST "+sandbox+"/move?path=empty&to=full", "")
	same(t, get[sable.Result](acme, "POST "+sandbox+"/exec", `{"argv": ["./empty"]}`).Cause, sable.CauseNotExecuted)
	got := acme.refused(api.NoInterpreter, "POST "+sandbox+"/run", `{"code": "1", "language": "bash", "env": {"PATH": "/nowhere"}}`)
	if !strings.Contains(got.body, "`python` names another") {
		t.Errorf("got %s", got.body)
	}
}
