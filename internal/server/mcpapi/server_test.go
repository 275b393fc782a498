package mcpapi

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/service"
	"github.com/sable/sable/tools"
)

// refusingSet fails every call with an error of its class that names an option.
type refusingSet struct{ class error }

func (s refusingSet) Call(context.Context, string, json.RawMessage) (*tools.Output, error) {
	return nil, errdefs.Classf(s.class, "lower {Limits.Memory}")
}

func (refusingSet) Close() error { return nil }

func TestARefusalNamesAnOptionByItsKey(t *testing.T) {
	for _, class := range []error{service.ErrOverloaded, service.ErrQuota} {
		server := New(nil, func() refusingSet { return refusingSet{class} })
		near, far := mcp.NewInMemoryTransports()
		if _, err := server.MCP.Connect(t.Context(), far, nil); err != nil {
			t.Fatal(err)
		}
		session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), near, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer session.Close()
		got, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "run_command"})
		if err != nil {
			t.Fatal(err)
		}
		if text := got.Content[0].(*mcp.TextContent).Text; !got.IsError || !strings.HasSuffix(text, "lower `limits.memory`") {
			t.Errorf("%v: got %q", class, text)
		}
	}
}

func TestWhoGetsStructuredContent(t *testing.T) {
	for name, want := range map[string]bool{"mcp": true, "": true, "codex-mcp-client": false, "claude-code": false, "Visual Studio Code - Insiders": false} {
		named := &mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{Meta: mcp.Meta{mcp.MetaKeyClientInfo: &mcp.Implementation{Name: name}}}}
		stateless := &mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{}, Extra: &mcp.RequestExtra{Header: http.Header{"User-Agent": {name + "/1.0"}}}}
		if takesStructured(named) != want || takesStructured(stateless) != want {
			t.Errorf("%q: want %t", name, want)
		}
	}
}
