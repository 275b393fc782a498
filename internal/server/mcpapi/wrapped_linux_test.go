package mcpapi_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable/internal/testing/testenv"
)

func TestAWrappedServer(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	clients := os.Getenv("SABLE_TEST_MCP_CLIENTS")
	testenv.That(t, clients != "", "SABLE_TEST_MCP_CLIENTS=$(rigs/mcp-clients)")
	script, _ := filepath.Abs("testdata/server.py")
	workspace, stderr := t.TempDir(), new(bytes.Buffer)
	cmd := exec.Command(testenv.CLI(), "run", "--timeout", "unlimited", "--workspace", workspace, "-v", clients+"/python:/sdk", "-e", "PYTHONPATH=/sdk", script)
	cmd.Stderr = stderr
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: cmd}, nil)
	if err != nil {
		t.Fatalf("%v\n%s", err, stderr)
	}
	// The second is over the limit on a result's output.
	for _, text := range []string{"é\x1b[2J\r\n", strings.Repeat("x", 1<<20), "after"} {
		got, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "double", Arguments: map[string]string{"text": text}})
		if err != nil || got.Content[0].(*mcp.TextContent).Text != text+text {
			t.Errorf("%.20q came back changed: %v", text, err)
		}
	}
	_ = cmd.Process.Signal(syscall.SIGTERM)
	_ = session.Wait()
	_ = session.Close() // waits for the process
	if _, err := os.Stat(filepath.Join(workspace, "cleaned-up")); err != nil || cmd.ProcessState.ExitCode() != 143 {
		t.Errorf("got %v; its handler's file: %v\n%s", cmd.ProcessState, err, stderr)
	}
}
