// Package hosts_test drives real MCP hosts against a mock model, with the README's set-up.
package hosts_test

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// offline runs the test again where there is only loopback, and reports whether this is that run.
func offline(t *testing.T, host string) bool {
	testenv.Slow(t)
	hosts := os.Getenv("SABLE_TEST_HOSTS")
	testenv.That(t, hosts != "", "SABLE_TEST_HOSTS=$(rigs/hosts)")
	if _, err := os.Stat(filepath.Join(hosts, "bin", host)); err != nil && host == "claude" {
		t.Skip("left to make test-hosts")
	}
	t.Parallel()
	if !testenv.Unshared(t, syscall.CLONE_NEWNET) {
		return false
	}
	must(exec.Command(testenv.Program(t, "ip"), "link", "set", "lo", "up").Output())
	return true
}

// documented returns the first group of a pattern in a page.
func documented(t *testing.T, page, pattern string) string {
	match := regexp.MustCompile(pattern).FindSubmatch(must(os.ReadFile(filepath.Join("../../..", page))))
	if match == nil {
		t.Fatalf("%s has nothing like %s", page, pattern)
	}
	return string(match[1])
}

// user has an empty home folder, and none of the test's environment.
type user struct {
	*testing.T
	home, sableHome, project string
	env                      []string
}

const secret = "a-dummy-token-for-tests"

func newUser(t *testing.T) *user {
	u := &user{T: t, home: t.TempDir(), sableHome: t.TempDir(), project: t.TempDir()}
	path := []string{filepath.Join(os.Getenv("SABLE_TEST_HOSTS"), "bin"), filepath.Dir(testenv.CLI()), "/usr/bin", "/bin"}
	u.env = []string{
		"HOME=" + u.home, "PATH=" + strings.Join(path, ":"), "SABLE_HOME=" + u.sableHome, "DOCKER_HOST=" + os.Getenv("DOCKER_HOST"),
		"GITHUB_TOKEN=" + secret, "OPENAI_API_KEY=dummy", "ANTHROPIC_API_KEY=dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
	}
	return u
}

// shell returns a command line to be run with more arguments.
func (u *user) shell(line string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(u.Context(), 5*time.Minute)
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", "exec " + line + ` "$@"`, "sh"}, args...)...)
	cmd.Env, cmd.Dir, cmd.WaitDelay = u.env, u.project, 10*time.Second
	return cmd
}

func (u *user) run(line string, args ...string) string {
	u.Helper()
	out, err := u.shell(line, args...).CombinedOutput()
	if err != nil {
		u.Fatalf("%s: %v\n%s", line, err, out)
	}
	return string(out)
}

// codexSetUp returns the README's table for Sable, with more flags.
func (u *user) codexSetUp(flags ...string) object {
	var config map[string]map[string]object
	if err := toml.Unmarshal([]byte(documented(u.T, "README.md", "(?s)```toml\n(.*?)```")), &config); err != nil {
		u.Fatal(err)
	}
	server := config["mcp_servers"]["sable"]
	if !strings.Contains(fmt.Sprint(server["env_vars"]), "DOCKER_HOST") {
		u.Fatal("the set-up does not pass DOCKER_HOST, so Sable might use the machine's own daemon")
	}
	for _, flag := range flags {
		server["args"] = append(server["args"].([]any), flag)
	}
	return server
}

func (u *user) configureCodex(server object) {
	u.run("mkdir", filepath.Join(u.home, ".codex"))
	config := must(toml.Marshal(object{"mcp_servers": object{"sable": server}}))
	if err := os.WriteFile(filepath.Join(u.home, ".codex/config.toml"), config, 0o600); err != nil {
		u.Fatal(err)
	}
}

func (u *user) listen(m *model) (url string) {
	api := httptest.NewServer(m)
	u.Cleanup(api.Close)
	return api.URL
}

// codexArgs has Codex use m. Its analytics would hold up its exit for 5 seconds.
func (u *user) codexArgs(m *model) []string {
	args := []string{
		"--skip-git-repo-check", "--strict-config", "-c", "analytics.enabled=false", "-c", "model_provider=mock",
		"-c", fmt.Sprintf(`model_providers.mock={name="mock", base_url="%s/v1", env_key="OPENAI_API_KEY"}`, u.listen(m)),
	}
	if !m.scripts {
		args = append(args, "--model", "gpt-5.5")
	}
	return append(args, "go")
}

func (u *user) codex(m *model) { u.finished(m, u.run("codex exec", u.codexArgs(m)...)) }

func (u *user) claude(m *model) {
	allow := documented(u.T, "docs/reference/agents.md", "`(--allowedTools .*?)`")
	u.finished(m, u.run("env ANTHROPIC_BASE_URL="+u.listen(m)+" claude -p go "+allow))
}

func (u *user) finished(m *model, output string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.answers) != len(m.calls) {
		u.Fatalf("%d of %d calls were answered\n%s", len(m.answers), len(m.calls), output)
	}
}
