package tools

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/workspace/policy"
)

// token stands in for a tokenizer. On these descriptions it counts about a sixth more than
// OpenAI's o200k_base and cl100k_base, and a tenth more than the tokenizer that Anthropic published.
var token = regexp.MustCompile(`[A-Z]?[a-z]{1,6}|[A-Z]{1,3}|[0-9]{1,2}|\S`)

// crowded has all that a developer's project is likely to have at once.
func crowded(t *testing.T) *facts {
	limits, err := sable.Limits{Memory: 12 << 30, CPUs: 8, Pids: 4096}.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	const dir = "/home/alexandra/work/acme/billing-service"
	f := &facts{found: map[string]string{"Python": "3.13.12", "Node.js": "24.11.1", "Bash": "5.2.37"}, policy: &sable.Policy{
		WritableRoot: true, User: "user", Limits: limits, WorkspaceAlias: dir, Toolchains: []string{"/home/alexandra/.cargo"}, Hide: append(policy.DefaultHide(), "*.pem", "config/secrets"),
		Mounts:   []sable.Mount{{Guest: "/workspace", Writable: true}, {Guest: "/data"}},
		Project:  &sable.ProjectPolicy{Dir: dir, Venv: dir + "/.venv", Caches: true},
		Packages: sable.Packages{Pip: []string{"pandas==2.3.1", "scikit-learn"}, NPM: []string{"typescript"}},
		Network: sable.Network{
			AllowHosts: strings.Fields("pypi.org files.pythonhosted.org registry.npmjs.org registry.yarnpkg.com github.com api.github.com " +
				"codeload.github.com raw.githubusercontent.com objects.githubusercontent.com api.openai.com api.anthropic.com db.acme.example:5432"),
			Secrets: []string{"GITHUB_TOKEN@api.github.com", "OPENAI_API_KEY@api.openai.com", "ANTHROPIC_API_KEY@api.anthropic.com,header=x-api-key"},
		},
	}}
	for _, name := range modules {
		f.found["module:"+name] = ""
	}
	for _, name := range programs {
		f.found[name] = ""
	}
	return f
}

func TestDescriptionsAreShort(t *testing.T) {
	const (
		maxTokens = 1500
		maxOne    = 2048 // characters, past which Claude Code cuts a description
	)
	f, all := crowded(t), ""
	for _, tool := range catalogue {
		f.tool = tool.name
		description := tool.describe(f)
		if len(description) > maxOne {
			t.Errorf("that of %s has %d characters", tool.name, len(description))
		}
		all += description + "\n"
		for _, p := range f.parameters(&tool) {
			all += p.description + "\n"
		}
	}
	if n := len(token.FindAllString(all, -1)); n >= maxTokens || strings.Count(all, "$OPENAI_API_KEY") != 1 {
		t.Errorf("there are up to %d tokens in\n%s", n, all)
	}
}

func TestALongAllowListIsSummedUp(t *testing.T) {
	f := crowded(t)
	for i := range 500 {
		f.policy.Network.AllowHosts = append(f.policy.Network.AllowHosts, fmt.Sprintf("h%d.example", i))
	}
	if got := f.network(); len(got) > 700 || !regexp.MustCompile(`only @npm, @pypi, github.com, .* and \d+ more\.`).MatchString(got) {
		t.Errorf("got %s", got)
	}
}
