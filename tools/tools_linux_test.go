package tools_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
	"github.com/sable/sable/tools"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// agent is a set of tools that keeps track of its sandboxes.
type agent struct {
	*tools.Set
	t *testing.T

	mu        sync.Mutex
	sandboxes []*sable.Sandbox
	released  int
}

func newAgent(t *testing.T, spec sable.Spec) *agent {
	a := &agent{t: t}
	a.Set = tools.From(func(ctx context.Context) (*sable.Sandbox, func() error, error) {
		sandbox, err := sable.Open(ctx, native.New(), spec)
		if err != nil {
			return nil, nil, err
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.sandboxes = append(a.sandboxes, sandbox)
		return sandbox, func() error {
			a.mu.Lock()
			a.released++
			a.mu.Unlock()
			return sandbox.Close()
		}, nil
	})
	t.Cleanup(func() {
		if err := a.Close(); err != nil || a.released != len(a.sandboxes) {
			t.Errorf("Close: %v, with %d of %d sandboxes released", err, a.released, len(a.sandboxes))
		}
	})
	return a
}

func arguments(pairs ...string) json.RawMessage {
	args := map[string]string{}
	for ; len(pairs) > 0; pairs = pairs[2:] {
		args[pairs[0]] = pairs[1]
	}
	raw, _ := json.Marshal(args)
	return raw
}

func (a *agent) call(name string, pairs ...string) *tools.Output {
	a.t.Helper()
	out, err := a.Call(a.t.Context(), name, arguments(pairs...))
	if err != nil {
		a.t.Fatalf("%s: %v", name, err)
	}
	return out
}

func (a *agent) python(code string) *tools.Output {
	a.t.Helper()
	return a.call("execute_python", "code", code)
}

func (a *agent) shell(command string) *tools.Output {
	a.t.Helper()
	return a.call("run_command", "command", command)
}

func is(t *testing.T, out *tools.Output, want string) {
	t.Helper()
	if out.IsError || out.Text != want {
		t.Errorf("got %q (error: %t), want %q", out.Text, out.IsError, want)
	}
}

func says(t *testing.T, out *tools.Output, isError bool, parts ...string) {
	t.Helper()
	if out.IsError != isError || len(out.Text) > 25_000 {
		t.Errorf("IsError is %t, with %d bytes of text: %.500q", out.IsError, len(out.Text), out.Text)
	}
	for _, part := range parts {
		if !strings.Contains(out.Text, part) {
			t.Errorf("%q is not in %.2000q", part, out.Text)
		}
	}
}

func TestToolsShareOneSandbox(t *testing.T) {
	testenv.Program(t, "/usr/bin/node")
	a := newAgent(t, sable.Spec{})
	is(t, a.call("list_files"), "(the folder is empty)")
	is(t, a.call("write_file", "path", "d/n.txt", "content", "20\r\n"), "Wrote 4 bytes to /workspace/d/n.txt.")
	is(t, a.python("n = int(open('d/n.txt').read())"), "(no output)")
	is(t, a.python("print('n is'); n + 1"), "n is\n[result]\n21")
	is(t, a.call("execute_javascript", "code", "const n = +require('fs').readFileSync('d/n.txt')"), "(no output)")
	is(t, a.call("execute_javascript", "code", "await n + 2"), "22")
	is(t, a.shell("echo hi >o; ln -s o l; echo warned >&2"), "[stderr]\nwarned\n[files]\ncreated /workspace/l\ncreated /workspace/o (3 bytes)")
	is(t, a.call("list_files"), "d/\nl -> o\no (3 bytes)")
	is(t, a.call("read_file", "path", "/workspace/d/n.txt"), "20\r\n")
	a.call("write_file", "path", "~/note", "content", "at home")
	is(t, a.shell(`cat ~/note; printf '\r\n10%%\r100%%\r\n'`), "at home\n100%")
	says(t, a.shell("echo out; exit 3"), true, "out\n[status] error, exit code 3")
	says(t, a.python("print('step 1'); 1/0"), true, "step 1\n[error]", "ZeroDivisionError")

	says(t, a.call("reset_sandbox"), false, "fresh sandbox")
	says(t, a.python("n"), true, "NameError")
	says(t, a.call("read_file", "path", "o"), true, "no such file", "list_files")
	if len(a.sandboxes) != 2 || a.released != 1 {
		t.Errorf("%d sandboxes were made and %d released", len(a.sandboxes), a.released)
	}
}

func TestBadCallsMakeNoSandboxAndLoseNone(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	bad := func() {
		for _, c := range [][3]string{
			{"python", `{"code": "1"}`, `no tool named "python"; use one of execute_python,`},
			{"execute_python", `{"code": "1`, "not valid JSON"},
			{"execute_python", `{"code": "1"} {}`, "not valid JSON"},
			{"execute_python", `"print(1)"`, `not a JSON object, so nothing was done; call execute_python with {"code": "..."}`},
			{"execute_python", ``, `"code" is missing`},
			{"execute_python", `{"code": null}`, `"code" is missing`},
			{"run_command", `{"command": ["ls"]}`, `"command" is not a string`},
			{"execute_python", `{"code": "x = 2", "memory": 999}`, `no argument "memory"`},
			{"write_file", `{"path": "a"}`, `"content" is missing`},
			{"reset_sandbox", `{"memory": "8g"}`, `no argument "memory"`},
		} {
			out, err := a.Call(t.Context(), c[0], json.RawMessage(c[1]))
			if err != nil {
				t.Fatal(err)
			}
			says(t, out, true, c[2])
		}
	}
	bad()
	if len(a.sandboxes) != 0 {
		t.Error("a refused call made a sandbox")
	}
	a.python("x = 1")
	bad()
	says(t, a.python(strings.Repeat("#", protocol.MaxCodeSize+1)), true, "larger than")
	says(t, a.call("read_file", "path", "a\x00b"), true, "NUL")
	says(t, a.call("read_file", "path", "."), true, "list_files")
	says(t, a.call("write_file", "path", "/usr/x", "content", ""), true, "/usr/x")
	says(t, a.call("write_file", "path", "folder/", "content", ""), true, "names a folder")
	is(t, a.python("x"), "1")
}

func TestHugeAndBrokenValuesAreCutOrDescribed(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	out := a.python("import sys\nprint('BEGIN', 'x' * 3_000_000, 'END')\nsys.stderr.write('\\x1b' * 99999)\nfor i in range(500): display('y' * 999)\nraise ValueError('z' * 999999)")
	says(t, out, true, "BEGIN", "[... 2992011 bytes cut ...]", "END", "ValueError", `\x1b`)
	if strings.Contains(out.Text, "\x1b") || len(out.Result.Stdout) < 1<<20 {
		t.Error("the text holds an escape character, or the result was cut with it")
	}
	says(t, a.python("list(range(10**4))"), false, "[0, 1, 2", "cut", "9999]")
	says(t, a.python("for i in range(10001): display(i)"), false, "9999\n[cut] Some values were cut or left out")
	says(t, a.python("class B:\n def __repr__(self): raise OSError('no')\nB()"), false, "repr() raised OSError")
	is(t, a.python("class M:\n def _repr_markdown_(self): return '# title'\nM()"), "# title")
	out = a.python("class P:\n def _repr_png_(self): return b'not a picture'\nP()")
	says(t, out, false, "not a valid PNG")
	if len(out.Images) != 0 {
		t.Error("a broken image was passed on")
	}

	says(t, a.shell(`seq 99999 >long; printf 'a\0b' >bin; printf 'caf\xe9' >latin; truncate -s 100M huge; mkfifo pipe; : >empty; mkdir many; cd many; touch $(seq 300)`), false, "more")
	says(t, a.call("read_file", "path", "long"), false, "1\n2\n", "of 99999; no more fit")
	says(t, a.call("read_file", "path", "bin"), false, "a binary file of 3 bytes")
	says(t, a.call("read_file", "path", "huge"), false, "a binary file of more than 3MiB")
	says(t, a.call("read_file", "path", "pipe"), true, "not a regular file")
	says(t, a.call("read_file", "path", "/dev/zero"), true, "not a regular file")
	is(t, a.call("read_file", "path", "latin"), `caf\xe9`)
	is(t, a.call("read_file", "path", "empty"), "(the file is empty)")
	says(t, a.call("list_files", "path", "many"), false, "100 more entries")
}

func TestImages(t *testing.T) {
	testenv.PythonModules(t, "PIL")
	a := newAgent(t, sable.Spec{})
	out := a.python("from PIL import Image\nImage.new('RGB', (4, 3)).save('a.jpg')\ndisplay(Image.new('1', (9000, 1)))\nfor i in range(2, 12): display(Image.new('L', (i, 2)))")
	says(t, out, false, "(image 10: image/png, 10x2)", "at most 10", "2000x1, reduced from 9000x1")
	if len(out.Images) != 10 || !strings.HasPrefix(string(out.Images[0].Data), "\x89PNG") {
		t.Errorf("got %d images", len(out.Images))
	}
	a.python("Image.new('RGB', (2400, 600)).save('big.png', compress_level=0)") // over 3 MiB
	is(t, a.call("read_file", "path", "big.png"), "(image 1: image/png, 2000x500, reduced from 2400x600)")
	out = a.call("read_file", "path", "a.jpg")
	is(t, out, "(image 1: image/jpeg, 4x3)")
	if len(out.Images) != 1 || out.Images[0].MIMEType != "image/jpeg" {
		t.Errorf("got %d images", len(out.Images))
	}
}

func TestLostSandboxIsReplaced(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	a.python("x = 1")
	if err := a.sandboxes[0].Close(); err != nil {
		t.Fatal(err)
	}
	says(t, a.python("x"), true, "did not finish", "fresh sandbox")
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			if out, err := a.Call(t.Context(), "run_command", arguments("command", "echo ok")); err != nil || out.Text != "ok" {
				t.Errorf("got %v, %v", out, err)
			}
		})
	}
	all.Wait()
	if len(a.sandboxes) != 2 || a.released != 1 {
		t.Errorf("%d sandboxes were made and %d released", len(a.sandboxes), a.released)
	}
}

func TestCancel(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	cancel := func(before string) {
		t.Helper()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() {
			for ctx.Err() == nil && a.sandboxes[0].Remove(ctx, "/tmp/looping") != nil {
				time.Sleep(10 * time.Millisecond)
			}
			stop()
		}()
		code := before + "\nopen('/tmp/looping', 'w').close()\nwhile True: pass"
		if _, err := a.Call(ctx, "execute_python", arguments("code", code)); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
	}
	a.python("x = 1")
	cancel("")
	is(t, a.python("x"), "1")
	// A cancelled call has no output, so the next one tells of the loss.
	cancel("import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)")
	out := a.python("x")
	says(t, out, true, "NameError", "variables and imports are gone")
	if !strings.Contains(out.Note, "are gone") || out.Result.Hint != "" {
		t.Errorf("the note is %q, and the hint, which was recorded as empty, is %q", out.Note, out.Result.Hint)
	}
	is(t, a.python("2"), "2")
}

func TestBoundSandboxStaysTheCallers(t *testing.T) {
	sandbox, err := sable.Open(t.Context(), native.New(), sable.Spec{})
	if err != nil {
		t.Fatal(err)
	}
	defer sandbox.Close()
	a := &agent{Set: tools.Bind(sandbox), t: t}
	a.python("x = 1")
	says(t, a.call("reset_sandbox"), true, "no tool named")
	if definitions, err := a.Definitions(t.Context()); err != nil || slices.ContainsFunc(definitions, func(d tools.Definition) bool { return d.Name == "reset_sandbox" }) || len(definitions) == 0 {
		t.Errorf("got %d definitions, %v", len(definitions), err)
	}
	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := a.Call(t.Context(), "list_files", nil); !errors.Is(err, sable.ErrLost) {
		t.Errorf("after Close: %v", err)
	}
	a.Set = tools.Bind(sandbox)
	is(t, a.python("x"), "1")
	sandbox.Close()
	says(t, a.python("x"), true, "cannot make another")
}

func TestDescriptionsStateWhatIsReal(t *testing.T) {
	version, err := exec.Command(testenv.Program(t, "/usr/bin/python3"), "--version").Output()
	if err != nil {
		t.Fatal(err)
	}
	workspace := t.TempDir()
	if err := os.WriteFile(filepath.Join(workspace, "importlib.py"), []byte("raise SystemExit"), 0o644); err != nil {
		t.Fatal(err)
	}
	t.Setenv("TOKEN", "the real value")
	a := newAgent(t, sable.Spec{
		Workspace: workspace, Limits: sable.Limits{Memory: 300 << 20, Timeout: time.Millisecond},
		Network: sable.Network{AllowHosts: []string{"@pypi", "api.example.com"}, Secrets: []string{"TOKEN@api.example.com"}},
	})
	definitions, err := a.Definitions(t.Context())
	if err != nil || a.released != 1 {
		t.Fatalf("%v, with %d sandboxes released", err, a.released)
	}
	says(t, &tools.Output{Text: definitions[0].Description}, false,
		strings.TrimSpace(string(version)), "1ms for each call", "300MiB of memory", "files.pythonhosted.org", "$TOKEN", "/workspace (writable")

	definitions, err = newAgent(t, sable.Spec{Env: map[string]string{"NODE_OPTIONS": "--no-such-option"}}).Definitions(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	says(t, &tools.Output{Text: definitions[1].Description}, false, "no network", "do not use this tool")

	if _, err := tools.New(native.New(), sable.Spec{Workspace: "/no/such"}).Call(t.Context(), "list_files", nil); !errors.Is(err, sable.ErrInvalid) {
		t.Errorf("with no sandbox to be had: %v", err)
	}
}
