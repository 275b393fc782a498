package doctest_test

import (
	"strings"
	"testing"
)

// exceptions are the examples that cannot run here, by what they need. Each text marks the
// commands, or the whole programs, that hold it. Sable's flags in such a command are still checked.
var exceptions = map[string][]string{
	"the internet":                 {"pip install requests", "python:3.12-slim", "https://github.com", "apt download"},
	"a Docker daemon":              {"docker ", "--runtime runsc"},
	"a model's API":                {"OPENAI_API_KEY", "client.chat", "client.messages", "claude "},
	"root, and changes the system": {"sudo "},
	"a checkout, and is tested on its own": {
		"\nmake ", "pip install .", "pip install git+", "pip wheel", "rigs/", "go run ./examples",
	},
	"something of the reader's":        {"ssh vault", "--checkpoint checkpoints", "show f85a41", "--sandbox ID", "sable-datascience", "my-task"},
	"a certificate":                    {"wildcard.pem"},
	"E2B's SDK, and is tested with it": {"from e2b_code_interpreter"},
	"a terminal":                       {" -it "},

	"an account at a vendor": {"--backend e2b", "--backend daytona"},
	"KVM":                    {"--kernel "},
	"a cluster":              {"--backend kubernetes", "kubectl ", "helm "},
}

func excepted(text string) bool {
	for _, marks := range exceptions {
		for _, mark := range marks {
			if strings.Contains("\n"+text, mark) {
				return true
			}
		}
	}
	return false
}

func TestEachExceptionIsNeeded(t *testing.T) {
	var examples strings.Builder
	for _, page := range pages() {
		examples.WriteString(strings.Join(fenced.FindAllString(page, -1), "\n"))
	}
	for _, marks := range exceptions {
		for _, mark := range marks {
			if !strings.Contains(examples.String(), mark) {
				t.Errorf("no example holds %q", mark)
			}
		}
	}
}
