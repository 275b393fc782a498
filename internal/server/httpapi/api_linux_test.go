package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
)

func TestRunInAFreshSandbox(t *testing.T) {
	acme := serve(t, "templates: {default: {env: {A: template, B: template}}}").tenant("acme")
	result := get[sable.Result](acme, "POST /v1/run", `{
		"code": "import os,sys; open('out','w').write(open('a/in').read()+input()+sys.argv[1]); print(os.environ['A'], os.environ['B']); 1/0",
		"files": [{"path": "a/in", "content_base64": "MQ=="}], "stdin": "2", "args": ["3"], "env": {"B": "request"}, "collect": ["out"]}`)
	if result.Stdout != "template request\n" || result.Error.Name != "ZeroDivisionError" || len(result.Files) != 1 || string(result.Files[0].Content) != "123" {
		t.Errorf("got %+v", result)
	}
	same(t, get[sable.Result](acme, "POST /v1/run", `{"code": "while True: pass", "limits": {"timeout": 0.2}}`).Status, sable.StatusTimeout)
	same(t, len(get[api.Sandboxes](acme, "GET /v1/sandboxes", "").Sandboxes), 0)

	var kinds []string
	for after := int64(0); ; {
		page := get[api.Records](acme, fmt.Sprintf("GET /v1/audit?limit=2&sandbox=%s&after=%d", result.SandboxID, after), "")
		for _, record := range page.Records {
			kinds = append(kinds, record.Kind)
		}
		if page.Next == nil {
			break
		}
		after = *page.Next
	}
	if all := strings.Join(kinds, " "); !strings.HasPrefix(all, "opened transfer call ") || !strings.HasSuffix(all, " result closed") {
		t.Errorf("the records are %s", all)
	}
}

func TestALongLivedSandbox(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox(`{"limits": {"disk": "1m"}, "labels": {"job": "7"}}`)
	same(t, get[api.Sandbox](acme, "GET "+sandbox, "").Labels["job"], "7")
	cell := func(body string) sable.Result { return get[sable.Result](acme, "POST "+sandbox+"/run", body) }
	cell(`{"code": "x = 20"}`)
	same(t, string(cell(`{"code": "x + 1"}`).Results[0].Data["text/plain"]), `"21"`)
	same(t, cell(`{"code": "x", "script": true}`).Error.Name, "NameError")
	same(t, cell(`{"code": "x", "interpreter": "other"}`).Error.Name, "NameError")
	same(t, get[sable.Result](acme, "POST "+sandbox+"/exec", `{"argv": ["printf", "[%s]", "a b", "$HOME"]}`).Stdout, "[a b][$HOME]")

	acme.ok("PUT "+sandbox+"/files?path=d/run.sh&mode=755", "echo ran")
	same(t, acme.shell(sandbox, "d/run.sh"), "ran\n")
	entry := get[api.Entries](acme, "GET "+sandbox+"/entries?path=d", "").Entries[0]
	same(t, fmt.Sprint(entry.Name, " ", entry.Type, " ", entry.Mode, " ", entry.Size), "run.sh file 0755 8")
	acme.refused(api.DiskFull, "PUT "+sandbox+"/files?path=d/run.sh", strings.Repeat("x", 1<<20+1))
	same(t, acme.do("GET "+sandbox+"/files?path=d/run.sh", "").body, "echo ran")
	acme.refused(api.PermissionDenied, "PUT "+sandbox+"/files?path=/usr/x", "x")
	acme.ok("DELETE "+sandbox+"/files?path=d", "")
	acme.refused(api.FileNotFound, "GET "+sandbox+"/files?path=d/run.sh", "")

	same(t, len(get[api.Tools](acme, "GET "+sandbox+"/tools?format=anthropic", "").Tools) > 4, true)
	for _, arguments := range []string{`{"code": "x"}`, `"{\"code\": \"x\"}"`} {
		same(t, get[api.ToolOutput](acme, "POST "+sandbox+"/tools", `{"name": "execute_python", "arguments": `+arguments+`}`).Text, "20")
	}
	same(t, get[api.ToolOutput](acme, "POST "+sandbox+"/tools", `{"name": "nope"}`).IsError, true)

	same(t, acme.do("DELETE "+sandbox, "").status, http.StatusNoContent)
	acme.refused(api.SandboxNotFound, "GET "+sandbox, "")
}

func TestEventsComeAsTheOutputDoes(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox("")
	stream := func(route string, body any) func() (string, string) {
		return events(t, acme.open("POST "+sandbox+route, strings.NewReader(string(marshal(body))), "Accept", eventStreamType))
	}
	next := stream("/exec", api.Exec{Command: `printf 'a\xe2\x82'; until test -e go; do sleep 0.02; done; printf '\xac'; printf '\xff\xe2' >&2; exit 3`})
	_, data := next()
	same(t, data, `{"text":"a"}`)
	acme.ok("PUT "+sandbox+"/files?path=go", "")
	rest, name := map[string]string{}, ""
	for name, data = next(); name == api.EventStdout || name == api.EventStderr; name, data = next() {
		var chunk api.Chunk
		_ = json.Unmarshal([]byte(data), &chunk)
		if chunk.Raw != nil {
			chunk.Text = string(chunk.Raw)
		}
		rest[name] += chunk.Text
	}
	same(t, rest[api.EventStdout]+rest[api.EventStderr], "€\xff\xe2")
	same(t, name == api.EventResult && strings.Contains(data, `"exit_code":3`), true)
	acme.refused(api.InvalidRequest, "POST "+sandbox+"/exec", "{}", "Accept", eventStreamType)

	// A client that hangs up interrupts its cell, and the state stays.
	response := acme.open("POST "+sandbox+"/run", strings.NewReader(`{"code": "import time; x = 1; print(); time.sleep(600)", "limits": {"timeout": 600}}`), "Accept", eventStreamType)
	response.Body.Close()
	same(t, get[sable.Result](acme, "POST "+sandbox+"/run", `{"code": "print(x)"}`).Stdout, "1\n")
}

func TestBackgroundCommands(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox("")
	cat := acme.start(sandbox, "cat")
	next := events(t, acme.open("GET "+cat+"/events", nil))
	acme.ok("POST "+cat+"/stdin", `{"stdin": "one"}`)
	_, data := next()
	same(t, data, `{"text":"one"}`)
	acme.ok("POST "+cat+"/stdin", `{"stdin": "two", "close": true}`)
	ended := get[api.Command](acme, "GET "+cat+"?wait=1m", "")
	same(t, fmt.Sprint(ended.Running, " ", ended.Stdout, " ", ended.Result.Status), "false onetwo ok")
	_, data = events(t, acme.open("GET "+cat+"/events", nil, "Last-Event-ID", "1"))()
	same(t, data, `{"text":"two"}`)
	acme.refused(api.InvalidRequest, "POST "+cat+"/stdin", `{"stdin": "late"}`)

	sleep := acme.start(sandbox, "sleep", "600")
	acme.refused(api.InvalidRequest, "POST "+sleep+"/signal", `{"signal": "SIGNOPE"}`)
	acme.ok("POST "+sleep+"/signal", `{"signal": "SIGTERM"}`)
	same(t, get[api.Command](acme, "GET "+sleep+"?wait=60", "").Result.Signal, "SIGTERM")

	terminal := sandbox + "/commands/" + get[api.Command](acme, "POST "+sandbox+"/commands", `{"command": "read; stty size", "terminal": {"rows": 1, "cols": 2}}`).ID
	acme.ok("POST "+terminal+"/resize", `{"rows": 30, "cols": 100}`)
	acme.ok("POST "+terminal+"/stdin", `{"stdin": "\n"}`)
	same(t, strings.TrimSpace(get[api.Command](acme, "GET "+terminal+"?wait=60", "").Stdout), "30 100")

	removed := acme.start(sandbox, "sleep", "600")
	acme.ok("DELETE "+removed, "")
	acme.refused(api.CommandNotFound, "GET "+removed, "")
	same(t, len(get[api.Commands](acme, "GET "+sandbox+"/commands", "").Commands), 3)
}

func TestAnAttachedCommandEndsWithItsStream(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox("")
	response := acme.open("POST "+sandbox+"/commands", strings.NewReader(`{"command": "head -n 1; exec sleep 600", "limits": {"timeout": 600}}`), "Accept", eventStreamType)
	next, command := events(t, response), api.Command{}
	if name, data := next(); name != api.EventStarted || json.Unmarshal([]byte(data), &command) != nil {
		t.Fatalf("the first event is %s %s", name, data)
	}
	acme.ok("POST "+sandbox+"/commands/"+command.ID+"/stdin", `{"stdin": "fed\n"}`)
	_, data := next()
	same(t, data, `{"text":"fed\n"}`)
	response.Body.Close()
	eventually(t, "the command's end", func() bool { return acme.do("GET "+sandbox+"/commands/"+command.ID, "").status == http.StatusNotFound })
	same(t, acme.shell(sandbox, "grep -lx sleep /proc/*/comm"), "")

	hasty := acme.sandbox(`{"limits": {"timeout": "50ms"}}`)
	if got := acme.do("POST "+hasty+"/commands", `{"argv": ["sleep", "600"]}`, "Accept", eventStreamType); !strings.Contains(got.body, `"status":"timeout"`) {
		t.Errorf("with the sandbox's time limit, got %s", got.body)
	}
	acme.refused(api.InvalidRequest, "POST "+sandbox+"/commands", "{}", "Accept", eventStreamType)
}

func TestQuotasAndLifetimes(t *testing.T) {
	r := serve(t, `
server: {queue_timeout: 50ms, max_sandboxes: 2}
templates: {default: {limits: {lifetime: 10m, max_lifetime: 1h}}}
tenants: {one: {max_sandboxes: 1}}`)
	one, other := r.tenant("one"), r.tenant("other")
	sandbox := one.sandbox("")
	same(t, one.refused(api.QuotaExceeded, "POST /v1/run", `{"code": "1"}`).header.Get("Retry-After"), "1")
	other.sandbox("")
	other.refused(api.Overloaded, "POST /v1/sandboxes", "")

	one.refused(api.ExceedsTemplate, "POST "+sandbox+"/extend", `{"lifetime": "61m"}`)
	extended := get[api.Sandbox](one, "POST "+sandbox+"/extend", "")
	same(t, extended.ExpiresAt.Sub(extended.CreatedAt).Round(time.Minute), time.Hour)
	ends := func(sandbox, why string) {
		t.Helper()
		eventually(t, why, func() bool { return strings.Contains(one.do("GET /metrics", "").body, `reason="`+why) })
		eventually(t, "its quota", func() bool {
			return strings.Contains(one.do("GET /metrics", "").body, `sable_sandboxes{tenant="one"} 0`)
		})
		one.refused(api.SandboxLost, "POST "+sandbox+"/exec", `{"command": "true"}`)
		one.ok("DELETE "+sandbox, "")
		one.refused(api.SandboxNotFound, "GET "+sandbox, "")
	}
	one.do("POST "+sandbox+"/extend", `{"lifetime": "1ms"}`)
	ends(sandbox, "lifetime")
	ends(one.sandbox(`{"limits": {"idle_timeout": "50ms"}}`), "idle")
	// A sandbox with a request in progress is not idle, and one that fails to be set up frees its place.
	one.refused(api.PermissionDenied, "POST /v1/sandboxes", `{"files": [{"path": "/usr/x"}]}`)
	same(t, get[sable.Result](one, "POST /v1/run", `{"code": "sleep 0.3", "language": "bash", "limits": {"idle_timeout": "10ms"}}`).Status, sable.StatusOK)
}

func TestACallThatItsSandboxsEndCutsShortSaysSo(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	for route, body := range map[string]string{
		"/run":      `{"code": "import time; print(); time.sleep(600)"}`,
		"/exec":     `{"command": "echo; sleep 600"}`,
		"/commands": `{"command": "echo; sleep 600"}`,
	} {
		sandbox := acme.sandbox("")
		next := events(t, acme.open("POST "+sandbox+route, strings.NewReader(body), "Accept", eventStreamType))
		acme.do("POST "+sandbox+"/extend", `{"lifetime": "1ms"}`)
		name, data := next()
		for name == api.EventStarted || name == api.EventStdout {
			name, data = next()
		}
		// A guest that is slow to report the kill is not waited for, and then there is no result.
		if !strings.Contains(data, "end of its lifetime") || name == api.EventResult && !strings.Contains(data, `"sandbox_lost":true`) {
			t.Errorf("%s ended with %s %s", route, name, data)
		}
	}
}

type keyed string

func (k keyed) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(k))
	return http.DefaultTransport.RoundTrip(r)
}

func TestMCP(t *testing.T) {
	r := serve(t, "")
	acme, other := r.tenant("acme"), r.tenant("other")
	connect := func(query string) (*mcp.ClientSession, func(string) string) {
		transport := &mcp.StreamableClientTransport{Endpoint: r.url + "/mcp" + query, HTTPClient: &http.Client{Transport: keyed(acme.key)}}
		session := must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil))
		t.Cleanup(func() { session.Close() })
		return session, func(code string) string {
			out := must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "execute_python", Arguments: map[string]string{"code": code}}))
			return out.Content[0].(*mcp.TextContent).Text
		}
	}
	count := func() int { return len(get[api.Sandboxes](acme, "GET /v1/sandboxes", "").Sandboxes) }
	session, python := connect("")
	python("x = 6")
	same(t, python("x * 7"), "42")
	same(t, count(), 1)
	stolen := other.do("POST /mcp", `{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}`, "Accept", "*/*", sessionHeader, session.ID())
	same(t, stolen.status, http.StatusNotFound)
	session.Close()
	eventually(t, "the session's sandbox to end", func() bool { return count() == 0 })

	sandbox := acme.sandbox("")
	acme.ok("POST "+sandbox+"/run", `{"code": "x = 'bound'"}`)
	_, python = connect("?sandbox=" + path.Base(sandbox))
	same(t, python("x"), "'bound'")
}
