package mcpapi_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable/internal/testing/testenv"
)

// stdio is the real sable mcp, spoken to line by line.
type stdio struct {
	t         *testing.T
	cmd       *exec.Cmd
	in        io.WriteCloser
	out       *bufio.Reader
	workspace string
}

func startStdio(t *testing.T) *stdio {
	s := &stdio{t: t, workspace: t.TempDir()}
	s.cmd = exec.CommandContext(t.Context(), testenv.CLI(), "mcp", "--workspace", s.workspace, "--timeout", "10m")
	s.cmd.Stderr = os.Stderr
	s.in, _ = s.cmd.StdinPipe()
	out, _ := s.cmd.StdoutPipe()
	s.out = bufio.NewReader(out)
	if err := s.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.cmd.Wait() })
	s.send(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`)
	s.expect("0", `"name":"sable"`)
	s.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return s
}

func (s *stdio) send(line string) {
	s.t.Helper()
	if _, err := io.WriteString(s.in, line+"\n"); err != nil {
		s.t.Fatal(err)
	}
}

func (s *stdio) python(id int, code string) {
	s.t.Helper()
	s.send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"execute_python","arguments":{"code":%q}}}`, id, code))
}

func (s *stdio) expect(id, part string) {
	s.t.Helper()
	line, err := s.out.ReadString('\n')
	var message struct{ ID json.RawMessage }
	if err != nil || json.Unmarshal([]byte(line), &message) != nil || string(message.ID) != id || !strings.Contains(line, part) {
		s.t.Fatalf("got %.500q (%v), want id %s and %q", line, err, id, part)
	}
}

// loop returns once a cell is in an endless loop.
func (s *stdio) loop(id int) {
	s.t.Helper()
	s.python(id, "x = 1; open('looping', 'w').close()\nwhile True: pass")
	for deadline := time.Now().Add(time.Minute); os.Remove(filepath.Join(s.workspace, "looping")) != nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatal("the cell did not start")
		}
	}
}

func TestCodeCannotReachTheProtocol(t *testing.T) {
	s := startStdio(t)
	s.python(1, "!cat\n"+`print('{"jsonrpc":"2.0","id":2,"result":{}}')`)
	s.expect("1", `{\"jsonrpc\":\"2.0\",\"id\":2,\"result\":{}}`)
	s.python(2, "1 + 1")
	s.expect("2", `"text":"2"`)
}

func TestBadLinesLoseNothing(t *testing.T) {
	s := startStdio(t)
	s.python(1, "x = 41")
	s.expect("1", `"status":"ok"`)
	huge := `"method":"tools/call","params":{"id":9,"name":"write_file","arguments":{"content":"` + strings.Repeat("x", 33<<20) + `"}}`
	for _, c := range [][3]string{
		{"hello", "null", "not valid JSON"},
		{"\r\n[]", "null", "not a JSON-RPC"},
		{`{"id":"a","method":"ping"}`, `"a"`, "not a JSON-RPC"},
		{`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":`, "2", "not valid JSON"},
		{`{"jsonrpc":"2.0","id":3,` + huge + `}`, "3", "larger than 32 MiB"},
		{`{` + huge + `,"jsonrpc":"2.0","id":4}`, "4", "larger than 32 MiB"},
		{`{"jsonrpc":"2.0","id":5,"method":"tools/call"}`, "5", `"error"`},
		{`{"jsonrpc":"2.0","id":6,"method":"tools/call","params":{"name":"python"}}`, "6", `use one of execute_python`},
		{`{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"execute_python","arguments":"x"}}`, "7", `"isError":true`},
	} {
		s.send(c[0])
		s.expect(c[1], c[2])
	}
	s.python(8, "x + 1")
	s.expect("8", `"text":"42"`)
}

func TestEndingDuringACall(t *testing.T) {
	for status, end := range map[int]func(*stdio) error{
		0:   func(s *stdio) error { return s.in.Close() },
		143: func(s *stdio) error { return s.cmd.Process.Signal(syscall.SIGTERM) },
	} {
		s := startStdio(t)
		s.loop(1)
		if err := end(s); err != nil {
			t.Fatal(err)
		}
		overdue := time.AfterFunc(time.Minute, func() { _ = s.cmd.Process.Kill() })
		err := s.cmd.Wait()
		overdue.Stop()
		if s.cmd.ProcessState.ExitCode() != status {
			t.Errorf("got %v, want exit status %d", err, status)
		}
	}
}

func TestRefusalsAtTheStart(t *testing.T) {
	for want, args := range map[string][]string{
		"/no/such":           {"mcp", "--workspace", "/no/such"},
		"was not expected":   {"mcp", "serve"},
		"--format anthropic": {"tools", "--format", "yaml"},
	} {
		out, err := exec.Command(testenv.CLI(), args...).Output()
		var exit *exec.ExitError
		if !errors.As(err, &exit) || exit.ExitCode() != 125 || len(out) > 0 || !strings.Contains(string(exit.Stderr), want) {
			t.Errorf("%q: %v, with %q on stdout", args, err, out)
		}
	}
}
