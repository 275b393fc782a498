package httpapi

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/exports"
)

func TestAnExportOutlivesItsSessionByADay(t *testing.T) {
	home := t.TempDir()
	t.Setenv("SABLE_HOME", home)
	r := serve(t, "")
	acme, stranger := r.tenant("acme"), &client{t, r.url, ""}
	transport := &mcp.StreamableClientTransport{Endpoint: r.url + "/mcp", HTTPClient: &http.Client{Transport: keyed(acme.key)}}
	session := must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil))
	call := func(name string, arguments map[string]any) string {
		return must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: name, Arguments: arguments})).Content[0].(*mcp.TextContent).Text
	}
	call("write_file", map[string]any{"path": "é.html", "content": "<b>"})
	same(t, strings.HasPrefix(call("expose_port", map[string]any{"port": 8000}), r.proxy+"/"), true)
	route := "GET " + regexp.MustCompile(`/exports/\S+`).FindString(call("export_file", map[string]any{"path": "é.html"}))
	session.Close()
	eventually(t, "the session's sandbox to end", func() bool { return len(get[api.Sandboxes](acme, "GET /v1/sandboxes", "").Sandboxes) == 0 })

	got := stranger.do(route, "")
	same(t, got.body+" "+got.header.Get("Content-Type"), "<b> application/octet-stream")
	same(t, got.header.Get("Content-Disposition"), "attachment; filename*=utf-8''%C3%A9.html")
	for _, wrong := range []string{route + "a", strings.Replace(route, ".html", ".exe", 1), "GET /exports/%C3%A9.html"} {
		acme.refused(api.NotFound, wrong, "")
	}

	// One tenant's exports fill only its own room, until they expire.
	stored := must(filepath.Glob(home + "/downloads/*/*"))[0]
	export := func(c *client) api.ToolOutput {
		return get[api.ToolOutput](c, "POST "+c.sandbox(`{"files": [{"path": "f", "content": "x"}]}`)+"/tools", `{"name": "export_file", "arguments": {"path": "f"}}`)
	}
	same(t, os.Truncate(stored, exports.MaxBytes), nil)
	same(t, strings.Contains(export(acme).Text, "room left"), true)
	same(t, export(r.tenant("other")).IsError, false)
	same(t, os.Chtimes(stored, time.Time{}, time.Now().Add(-25*time.Hour)), nil)
	stranger.refused(api.NotFound, route, "")
	same(t, stranger.do("GET "+strings.TrimPrefix(export(acme).URL, r.url), "").body, "x")
}
