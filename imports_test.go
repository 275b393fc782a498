package sable_test

import (
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

func TestImportWeight(t *testing.T) {
	for pkg, heavy := range map[string]string{
		".":                 `docker|moby|k8s\.io|sqlite|containerregistry|cobra|modelcontextprotocol|huma|prometheus`,
		"./native":          `moby/moby|docker/docker/|k8s\.io|sqlite|cobra|modelcontextprotocol|huma`,
		"./cmd/sable":       `k8s\.io`,
		"./cmd/sable-guest": `net/http|crypto/tls|docker|dbus|cobra`,
	} {
		out, err := exec.Command(testenv.Program(t, "go"), "list", "-deps", "-f", "{{.ImportPath}}", pkg).Output()
		if err != nil || len(out) == 0 {
			t.Fatalf("listing %s: %v", pkg, err)
		}
		if found := regexp.MustCompile(`(?m)^.*(` + heavy + `).*$`).Find(out); found != nil {
			t.Errorf("%s imports %s", pkg, found)
		}
	}
}

// Every `sable run` waits for the packages' initialisers. Their allocations stand in for that
// time, since they do not vary with the machine's load: 2,500 of them cost about 1 ms.
func TestStartUpWork(t *testing.T) {
	const budget = 11_000
	cmd := exec.Command(testenv.CLI(), "version")
	cmd.Env = append(cmd.Environ(), "GODEBUG=inittrace=1")
	out, err := cmd.CombinedOutput()
	total := 0
	for _, match := range regexp.MustCompile(`(?m)^init .* (\d+) allocs$`).FindAllSubmatch(out, -1) {
		n, _ := strconv.Atoi(string(match[1])) // the pattern has only digits
		total += n
	}
	if err != nil || total == 0 || total > budget {
		t.Errorf("starting sable takes %d allocations of %d; link what is new only into sable-full. %v\n%s", total, budget, err, out)
	}
}

// importRules are checked against direct imports, on Linux, without tests. Paths are relative to the module, whose root is "/".
var importRules = []struct{ importer, unless, imported, except, reason string }{
	{
		importer: `.`, unless: `^/(cmd/sable-guest|internal/guest/|daytona/internal/standin)`, imported: `^/internal/guest/`,
		reason: "the guest's code runs inside the sandbox, so only sable-guest, and the tests' stand-in for a vendor, may link it",
	},
	{
		importer: `^/(cmd/sable-guest|internal/guest/)`, imported: `.`, except: `^/internal/(guest|workspace|protocol|base)\b`,
		reason: "the guest is hostile, and knows the host only through the protocol",
	},
	{
		importer: `^/internal/protocol\b`, imported: `.`, except: `^/internal/(protocol|base)\b`,
		reason: "the host and the guest link the protocol, so it must bring neither side's code to the other",
	},
	{
		importer: `^/internal/workspace/`, imported: `.`, except: `^/internal/(workspace|protocol|base)\b`,
		reason: "the gate and the host both link the rules and formats of host folders",
	},
	{
		importer: `^/internal/base/`, imported: `.`, except: `^/internal/base/|^/internal/protocol$`,
		reason: "base lies beneath all else, and shares only the protocol's plain types",
	},
	{
		importer: `^/internal/config\b`, imported: `^/(native|process|gvisor|docker|firecracker|qemu|kubernetes|e2b|daytona|internal/backend)\b`,
		reason: "reading a config must not compile a back end",
	},
	{
		importer: `.`, unless: `^/(cmd/sable(-full)?$|internal/cli\b)`, imported: `^/internal/cli\b`,
		reason: "the command line is a front end, so nothing is built on it",
	},
	{
		importer: `.`, unless: `^/internal/(cli\b|server/)`, imported: `^/internal/server/`,
		reason: "the library and the back ends work without a server",
	},
	{
		importer: `^/internal/cli/`, imported: `^/internal/server/`, except: `^/internal/server/service$`,
		reason: "a batch is a front end on the service, and borrows nothing from another front end",
	},
	{
		importer: `^/internal/server/service$`, imported: `^/internal/(api\b|server/)`, except: `^/internal/server/metrics$`,
		reason: "the service takes its own types, and each front end translates its bodies and statuses",
	},
}

func TestImportRules(t *testing.T) {
	list := exec.Command(testenv.Program(t, "go"), "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Env = append(list.Environ(), "GOOS=linux")
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	const module = "github.com/sable/sable"
	relative := func(path string) string { return "/" + strings.TrimPrefix(path[len(module):], "/") }
	matches := func(pattern, path string) bool { return pattern != "" && regexp.MustCompile(pattern).MatchString(path) }
	for _, rule := range importRules {
		bound := 0
		for line := range strings.Lines(string(out)) {
			paths := strings.Fields(line)
			importer := relative(paths[0])
			if !matches(rule.importer, importer) || matches(rule.unless, importer) {
				continue
			}
			bound++
			for _, path := range paths[1:] {
				if strings.HasPrefix(path, module) && matches(rule.imported, relative(path)) && !matches(rule.except, relative(path)) {
					t.Errorf("%s imports %s, but %s", importer, relative(path), rule.reason)
				}
			}
		}
		if bound == 0 {
			t.Errorf("no package is bound by the rule that %s", rule.reason)
		}
	}
}
