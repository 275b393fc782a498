package mcpapi_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/server/mcpapi"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
	"github.com/sable/sable/tools"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// overHTTP serves newSet's tools, and returns a function that connects a client.
func overHTTP(t *testing.T, options *mcp.StreamableHTTPOptions, newSet func() *tools.Set) (*mcpapi.Server, func() *mcp.ClientSession) {
	definitions, err := newSet().Definitions(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	server := mcpapi.New(definitions, newSet)
	site := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server.MCP }, options))
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
		site.Close()
	})
	return server, func() *mcp.ClientSession {
		session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: site.URL}, nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { session.Close() })
		return session
	}
}

func python(t *testing.T, session *mcp.ClientSession, code string) (string, *mcp.CallToolResult) {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "execute_python", Arguments: map[string]string{"code": code}})
	if err != nil {
		t.Fatal(err)
	}
	return result.Content[0].(*mcp.TextContent).Text, result
}

func TestEachSessionHasASandboxOfItsOwn(t *testing.T) {
	opened, released := make(chan string, 9), make(chan string, 9)
	server, connect := overHTTP(t, nil, func() *tools.Set {
		return tools.From(func(ctx context.Context) (*sable.Sandbox, func() error, error) {
			box, err := sable.Open(ctx, native.New(), sable.Spec{})
			if err != nil {
				return nil, nil, err
			}
			opened <- box.ID()
			return box, func() error { defer func() { released <- box.ID() }(); return box.Close() }, nil
		})
	})
	if <-opened != <-released {
		t.Fatal("the descriptions' sandbox was not released")
	}
	first, second := connect(), connect()
	if _, err := first.ListTools(t.Context(), nil); err != nil || len(opened) > 0 {
		t.Fatalf("%v, with %d sandboxes before the first use", err, len(opened))
	}
	python(t, first, "x = 1")
	if text, result := python(t, second, "x"); !result.IsError || !strings.Contains(text, "NameError") {
		t.Errorf("the second session got %q", text)
	}
	if text, _ := python(t, first, "x"); text != "1" {
		t.Errorf("the first session got %q", text)
	}
	first.Close()
	select {
	case id := <-released:
		if id != <-opened {
			t.Error("another session's sandbox was released")
		}
	case <-time.After(time.Minute):
		t.Fatal("the sandbox outlived its session")
	}
	if err := server.Close(); err != nil || len(released) != 1 {
		t.Errorf("Close: %v, with %d released", err, len(released))
	}
}

func TestStatelessHTTPWithABoundSandbox(t *testing.T) {
	box, err := sable.Open(t.Context(), native.New(), sable.Spec{})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	_, connect := overHTTP(t, &mcp.StreamableHTTPOptions{Stateless: true}, func() *tools.Set { return tools.Bind(box) })
	python(t, connect(), "x = 1")
	if text, _ := python(t, connect(), "x"); text != "1" {
		t.Errorf("got %q", text)
	}
}

func TestStructuredContentFitsAContext(t *testing.T) {
	_, connect := overHTTP(t, nil, func() *tools.Set { return tools.New(native.New(), sable.Spec{}) })
	session := connect()
	structured := func(code string) (r sable.Result) {
		_, result := python(t, session, code)
		raw, _ := json.Marshal(result.StructuredContent)
		if err := json.Unmarshal(raw, &r); err != nil || len(raw) > 50_000 {
			t.Fatalf("%v, in %d bytes", err, len(raw))
		}
		return r
	}
	r := structured("print(1); 2")
	if r.Stdout != "1\n" || string(r.Results[0].Data["text/plain"]) != `"2"` || r.Truncated == nil || len(r.Truncated) > 0 {
		t.Errorf("a small result became %+v", r)
	}
	r = structured(`
print("BEGIN" + "x" * 99999 + "END")
for i in range(150): open(str(i), "w").close(); display("y" * 9999)
class Big:
    def __repr__(self): return "main" * 9999
    def _repr_html_(self): return "h" * 999999
Big()`)
	main := r.Results[len(r.Results)-1]
	if !strings.HasSuffix(r.Stdout, "END\n") || r.StdoutBytes != 100008 || !main.Main || len(main.Data) != 1 || !slices.Equal(r.Truncated, []string{"stdout", "files", "results"}) {
		t.Errorf("got %d bytes of stdout, the last value %.99s, and %q cut", r.StdoutBytes, main.Data, r.Truncated)
	}
}
