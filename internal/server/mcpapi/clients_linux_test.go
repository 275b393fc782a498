package mcpapi_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable/internal/testing/testenv"
)

// Each client is run with the handshake ("legacy") and with what it finds by discovery ("auto").
func TestOfficialClients(t *testing.T) {
	testenv.Slow(t)
	clients := os.Getenv("SABLE_TEST_MCP_CLIENTS")
	testenv.That(t, clients != "", "SABLE_TEST_MCP_CLIENTS=$(rigs/mcp-clients)")
	testenv.PythonModules(t, "pandas", "matplotlib", "PIL")
	for script, program := range map[string]string{"client.py": "/usr/bin/python3", "client.cjs": "node"} {
		for _, mode := range []string{"legacy", "auto"} {
			t.Run(script+"/"+mode, func(t *testing.T) {
				t.Parallel()
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
				defer cancel()
				cmd := exec.CommandContext(ctx, testenv.Program(t, program), filepath.Join("testdata", script), mode, testenv.CLI())
				cmd.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(clients, "python"), "NODE_PATH="+filepath.Join(clients, "node_modules"))
				cmd.WaitDelay = 10 * time.Second
				if out, err := cmd.CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "done\n") {
					t.Errorf("%v\n%s", err, out)
				}
			})
		}
	}
}

func TestEveryFormatHasTheSameDefinitions(t *testing.T) {
	sable := func(args ...string) *exec.Cmd {
		return exec.Command(testenv.CLI(), append(args, "--memory", "300m")...)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: sable("mcp")}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	listed, err := session.ListTools(t.Context(), nil)
	if err != nil || !slices.ContainsFunc(listed.Tools, func(d *mcp.Tool) bool { return strings.Contains(d.Description, "300MiB") }) {
		t.Fatalf("got %v, %v", listed, err)
	}
	type object = map[string]any
	for format, entry := range map[string]func(*mcp.Tool) object{
		"anthropic": func(d *mcp.Tool) object {
			return object{"name": d.Name, "description": d.Description, "input_schema": d.InputSchema}
		},
		"openai": func(d *mcp.Tool) object {
			return object{"type": "function", "function": object{"name": d.Name, "description": d.Description, "parameters": d.InputSchema}}
		},
	} {
		var printed []object
		out, err := sable("tools", "--format", format).Output()
		if err != nil || json.Unmarshal(out, &printed) != nil || len(printed) != len(listed.Tools) {
			t.Fatalf("%s: %v\n%s", format, err, out)
		}
		for _, d := range listed.Tools {
			if !slices.ContainsFunc(printed, func(o object) bool { return cmp.Equal(o, entry(d)) }) {
				t.Errorf("%s lacks %v", format, entry(d))
			}
		}
	}
}
