package hosts_test

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAWrappedAgent(t *testing.T) {
	if !offline(t, "claude") {
		return
	}
	u, m := newUser(t), &model{}
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if key := r.Header.Get("x-api-key"); r.Method == http.MethodPost && key != secret {
			t.Errorf("%s came with the key %q", r.URL, key)
		}
		m.ServeHTTP(w, r)
	}))
	defer api.Close()
	authority := filepath.Join(u.home, "ca.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	u.env = append(u.env, "SSL_CERT_FILE="+authority, "ANTHROPIC_API_KEY="+secret)
	// The mock has this name in its certificate, and the rig's copy stands for the package.
	host := strings.Replace(api.Listener.Addr().String(), "127.0.0.1", "example.com", 1)
	program := must(filepath.EvalSymlinks(filepath.Join(os.Getenv("SABLE_TEST_HOSTS"), "bin/claude")))
	line := strings.NewReplacer(
		"api.anthropic.com", host, " claude ", " /agent/claude ",
		"--npm @anthropic-ai/claude-code", "--backend native -v "+filepath.Dir(program)+":/agent --add-host example.com:127.0.0.1 -e ANTHROPIC_BASE_URL=https://"+host,
	).Replace(documented(t, "docs/guides/wrap.md", "(?m)^(sable exec .* claude -p .*)$"))

	converse(t, func(m *model) { u.finished(m, u.run(line)) }, m,
		step{call: call{"Bash", object{"command": "env > made && echo written"}}, text: "written"})
	if made := string(must(os.ReadFile(filepath.Join(u.project, "made")))); !strings.Contains(made, "ANTHROPIC_API_KEY=") || strings.Contains(made, secret) {
		t.Errorf("the agent's environment was %s", made)
	}
}
