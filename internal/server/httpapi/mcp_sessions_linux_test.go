package httpapi

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sable/sable/internal/api"
)

// mcpClient is a session whose connections the test controls.
type mcpClient struct {
	*client
	id string
}

const initializeMCP = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`

func (c *client) session() *mcpClient {
	response := c.open("POST /mcp", strings.NewReader(initializeMCP), "Accept", "*/*")
	must(io.Copy(io.Discard, response.Body))
	same(c.t, response.StatusCode, http.StatusOK)
	return &mcpClient{c, response.Header.Get(sessionHeader)}
}

func (c *mcpClient) listen() io.Closer {
	response := c.open("GET /mcp", nil, "Accept", "text/event-stream", sessionHeader, c.id)
	same(c.t, response.StatusCode, http.StatusOK)
	return response.Body
}

func (c *mcpClient) send(code string) io.ReadCloser {
	call := fmt.Sprintf(`{"jsonrpc":"2.0","id":%q,"method":"tools/call","params":{"_meta":{"progressToken":1},"name":"execute_python","arguments":{"code":%[1]q}}}`, code)
	return c.open("POST /mcp", strings.NewReader(call), "Accept", "*/*", sessionHeader, c.id).Body
}

func (c *mcpClient) expect(code string, parts ...string) {
	c.t.Helper()
	answer := string(must(io.ReadAll(c.send(code))))
	for _, part := range parts {
		if !strings.Contains(answer, part) {
			c.t.Fatalf("%s: got %s, want %q", code, answer, part)
		}
	}
}

func TestAnAbandonedSessionGivesWay(t *testing.T) {
	t.Parallel()
	acme := serve(t, "server: {queue_timeout: 300ms}\ntenants: {acme: {max_sandboxes: 3}}").tenant("acme")
	live, silent, left := acme.session(), acme.session(), acme.session()
	live.listen()
	stream := left.listen()
	for _, c := range []*mcpClient{live, silent, left} {
		c.expect("x = 42; x", `"text":"42"`)
	}
	// It leaves during a call, whose answer it never reads.
	answer := left.send("import time; time.sleep(29)")
	for lines := bufio.NewScanner(answer); lines.Scan() && !strings.Contains(lines.Text(), "running for"); {
	}
	answer.Close()
	stream.Close()

	acme.sandbox("")
	silent.expect("x", `"text":"42"`)
	acme.sandbox("")
	acme.refused(api.QuotaExceeded, "POST /v1/sandboxes", "{}")
	live.expect("x", `"text":"42"`)
	silent.expect("x", "to make room for another", "The next call gets a fresh sandbox")

	live.ok("DELETE /v1/sandboxes/"+get[api.Sandboxes](acme, "GET /v1/sandboxes", "").Sandboxes[0].ID, "")
	left.expect("x", "The sandbox is gone")
}

func TestOnlyASessionThatHungUpGivesWayToAnotherTenant(t *testing.T) {
	t.Parallel()
	r := serve(t, "server: {queue_timeout: 300ms, max_sandboxes: 2}\ntenants: {acme: {max_sandboxes: 2}}")
	silent, left := r.tenant("acme").session(), r.tenant("acme").session()
	stream := left.listen()
	silent.expect("x = 42; x", `"text":"42"`)
	left.expect("x = 42; x", `"text":"42"`)
	stream.Close()
	r.tenant("second").sandbox("")
	r.tenant("third").refused(api.Overloaded, "POST /v1/sandboxes", "{}")
	silent.expect("x", `"text":"42"`)
}

func TestASessionTellsOfItsIdleSandbox(t *testing.T) {
	t.Parallel()
	acme := serve(t, "templates: {default: {limits: {idle_timeout: 200ms}}}").tenant("acme")
	c := acme.session()
	c.listen()
	c.expect("import time; time.sleep(0.5); 42", `"text":"42"`)
	eventually(t, "the sandbox to end", func() bool { return len(get[api.Sandboxes](acme, "GET /v1/sandboxes", "").Sandboxes) == 0 })
	c.expect("1", "with no request", "The next call gets a fresh sandbox")
	c.expect("2", `"text":"2"`)
}

func TestAbandonedSessionsDoNotKeepANewOneOut(t *testing.T) {
	t.Parallel()
	acme := serve(t, "tenants: {acme: {rate: 100000}}").tenant("acme")
	live, oldest := acme.session(), acme.session()
	live.listen()
	for range maxSessions {
		acme.session()
	}
	live.expect("42", `"text":"42"`)
	eventually(t, "the oldest session to end", func() bool {
		return acme.do("POST /mcp", `{"jsonrpc":"2.0","id":1,"method":"ping"}`, "Accept", "*/*", sessionHeader, oldest.id).status == http.StatusNotFound
	})
}
