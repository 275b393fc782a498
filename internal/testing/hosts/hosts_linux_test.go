package hosts_test

import (
	"bufio"
	"bytes"
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

func python(code string) call { return call{"execute_python", object{"code": code}} }

func shell(command string) call { return call{"run_command", object{"command": command}} }

// step is a call, a pattern for all of the text that must reach the model, and the width of the picture that must, if any.
type step struct {
	call
	text  string
	width int
}

// converse has a host make the calls, and checks what reaches the model.
func converse(t *testing.T, host func(*model), m *model, steps ...step) {
	for _, s := range steps {
		m.calls = append(m.calls, s.call)
	}
	host(m)
	for i, s := range steps {
		got, width := m.answers[i], 0
		for _, image := range got.images {
			width += must(png.DecodeConfig(bytes.NewReader(image))).Width
		}
		if !regexp.MustCompile(`(?s)^`+s.text+`$`).MatchString(got.text) || width != s.width {
			t.Errorf("%v: got %q and a picture %d wide, want %q and %d", s.call, got.text, width, s.text, s.width)
		}
	}
}

var four = step{call: python("print(2+2)"), text: "4"}

// work is what each host does on each back end.
func work(t *testing.T) []step {
	example := strings.TrimSpace(documented(t, "docs/reference/agents.md", "(?s)## What the model gets\n\n```\n(.*?)```"))
	return append([]step{
		four,
		{call: python(`print("rows: 12"); open("totals.csv", "w").write("x" * 38)
class Totals:
    def __repr__(self): return "region\nnorth    1035"
Totals()`), text: regexp.QuoteMeta(example)},
		{call: python("import matplotlib.pyplot as plt\nplt.figure(figsize=(3, 2), dpi=100).add_axes((0, 0, 1, 1)).plot([1, 2]); plt.savefig('a.png'); plt.close()"), text: `.*a\.png.*`},
		{call: call{"read_file", object{"path": "a.png"}}, text: `\(image 1: image/png, 300x200\).*`, width: 300},
		{call: python("plt.figure(figsize=(30, 2), dpi=100); plt.plot([1, 2]); plt.show()"), text: `\[displayed\]\n\(image 1: image/png, 2000x\d+, reduced from \d+x\d+\).*`, width: 2000},
		{call: python("1/0"), text: `\[error\]\n.*ZeroDivisionError: division by zero.*`},
		{call: shell(`test -n "$GITHUB_TOKEN" -a "$GITHUB_TOKEN" != ` + secret + " && echo stand-in"), text: "stand-in"},
	}, everyTool...)
}

// onEachBackEnd gives use the flags of a policy with a host folder and a secret. It
// checks afterwards that the host passed on SABLE_HOME.
func onEachBackEnd(t *testing.T, use func(u *user, flags []string)) {
	for _, backend := range []string{"native", "gvisor", "docker"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			flags := []string{"--backend", backend, "--timeout", "2m", "--workspace", u.project, "--allow-host", "api.test", "--secret", "GITHUB_TOKEN@api.test"}
			switch image := os.Getenv("SABLE_TEST_IMAGE"); backend {
			case "docker":
				testenv.That(t, image != "", "a daemon, as from rigs/docker")
				flags = append(flags, "--image", image)
			case "gvisor":
				u.env[1] += ":" + filepath.Dir(testenv.Program(t, "runsc"))
				fallthrough
			default:
				testenv.PythonModules(t, "matplotlib")
			}
			use(u, flags)
			if log := u.run("sable audit ls --json"); !strings.Contains(log, "print(2+2)") {
				t.Errorf("SABLE_HOME's log lacks the calls: %s", log)
			}
		})
	}
}

func TestCodex(t *testing.T) {
	if offline(t, "codex") {
		onEachBackEnd(t, func(u *user, flags []string) {
			u.configureCodex(u.codexSetUp(flags...))
			converse(u.T, u.codex, &model{}, work(u.T)...)
		})
	}
}

func TestClaudeCode(t *testing.T) {
	if offline(t, "claude") {
		onEachBackEnd(t, func(u *user, flags []string) {
			u.run(documented(u.T, "README.md", "`(claude mcp add .*?)`"), flags...)
			converse(u.T, u.claude, &model{}, work(u.T)...)
		})
	}
}

// everyTool uses the shell, and the tools that run no code.
var everyTool = []step{
	{call: shell("export KEPT=yes"), text: `\(no output\)`},
	{call: call{"run_command", object{"command": "until test -e /tmp/go; do sleep 0.1; done; echo $KEPT", "background": true}}, text: ".*Job 1.*"},
	{call: call{"run_command", object{"command": "touch /tmp/go", "timeout": 600}}, text: `\(no output\).*`},
	{call: call{"check_job", object{"job": 1, "wait": 60}}, text: "yes.*"},
	{call: call{"write_file", object{"path": "a.txt", "content": "one\n"}}, text: "Wrote 4 bytes.*"},
	{call: call{"edit_file", object{"path": "a.txt", "old_text": "one", "new_text": "two"}}, text: `[^E].*a\.txt.*`},
	{call: call{"read_file", object{"path": "a.txt"}}, text: ".*two.*"},
	{call: call{"list_files", object{}}, text: `.*a\.txt.*`},
	{call: call{"export_file", object{"path": "a.txt"}}, text: `A copy is on the user's machine.*a\.txt.*`},
	{call: call{"expose_port", object{"port": 8000}}, text: `http://\S+\.localhost:.*`},
	{call: call{"reset_sandbox", object{}}, text: "The sandbox was reset.*"},
}

func TestCodexNeedsNoApprovalUnderTheDefaultPolicy(t *testing.T) {
	if !offline(t, "codex") {
		return
	}
	u, m := newUser(t), &model{scripts: true}
	u.run(documented(t, "docs/reference/agents.md", "`(codex mcp add .*?)`"), "--backend", "native")
	// A busy machine may take over the second that Codex would wait.
	codex := func(m *model) {
		u.finished(m, u.run("codex exec -c mcp_servers.sable.required=true", u.codexArgs(m)...))
	}
	picture := step{call: python("import PIL.Image; PIL.Image.new('L', (7, 7))"), text: `\(image 1: image/png, 7x7\)`, width: 7}
	converse(t, codex, m, append([]step{four, picture}, everyTool...)...)
	if !strings.Contains(m.first, "A sandbox that runs Python") {
		t.Error("the model was not told what the tools are for")
	}
}

func TestCodexAsksBeforeAHostFolderIsChanged(t *testing.T) {
	if !offline(t, "codex") {
		return
	}
	u := newUser(t)
	server := u.codexSetUp("--backend", "native", "--workspace", u.project)
	if server["tool_timeout_sec"].(int64) <= 600 {
		t.Error("the set-up would cut a call of 10 minutes short")
	}
	delete(server, "default_tools_approval_mode")
	u.configureCodex(server)
	converse(t, u.codex, &model{}, step{call: shell("touch a"), text: ".*approval.*"}, step{call: call{"list_files", object{}}, text: `\(the folder is empty\)`})
}

func TestCodexSaysWhySableCannotStart(t *testing.T) {
	if !offline(t, "codex") {
		return
	}
	u := newUser(t)
	u.configureCodex(u.codexSetUp("--backend", "native", "--allow-host", "api.test", "--secret", "UNLISTED@api.test"))
	if out, err := u.shell("env UNLISTED="+secret+" codex exec", u.codexArgs(&model{})...).CombinedOutput(); err == nil || !bytes.Contains(out, []byte("secret UNLISTED has no value")) {
		t.Errorf("%v\n%s", err, out)
	}
}

// serve starts a server whose tenant may have one sandbox, and returns its address and a key.
func (u *user) serve() (url, key string) {
	config := filepath.Join(u.home, "sable.yaml")
	if err := os.WriteFile(config, []byte("tenants: {acme: {max_sandboxes: 1}}\ntemplates: {default: {backend: native}}"), 0o600); err != nil {
		u.Fatal(err)
	}
	key = strings.TrimSpace(string(must(u.shell("sable key create --tenant acme").Output())))
	server := u.shell("sable serve --listen 127.0.0.1:0 --config", config)
	server.Cancel = func() error { return server.Process.Signal(syscall.SIGTERM) }
	log := bufio.NewScanner(must(server.StderrPipe()))
	if err := server.Start(); err != nil {
		u.Fatal(err)
	}
	u.Cleanup(func() { _ = server.Wait() })
	for url == "" && log.Scan() {
		u.Log(log.Text())
		url = regexp.MustCompile(`http://127.0.0.1:\d+`).FindString(log.Text())
	}
	return url + "/mcp", key
}

func TestClaudeCodeOverHTTPLeavesTheQuotaFree(t *testing.T) {
	if !offline(t, "claude") {
		return
	}
	u := newUser(t)
	url, key := u.serve()
	u.run("claude mcp add --transport http sable", url, "--header", "Authorization: Bearer "+key)
	for range 3 {
		converse(t, u.claude, &model{}, four)
	}
}

func TestCodexOverHTTPLeavesTheQuotaFree(t *testing.T) {
	if !offline(t, "codex") {
		return
	}
	u := newUser(t)
	url, key := u.serve()
	u.env = append(u.env, "SABLE_API_KEY="+key)
	u.configureCodex(object{"url": url, "bearer_token_env_var": "SABLE_API_KEY", "required": true})
	for range 2 {
		converse(t, u.codex, &model{}, four)
	}
}
