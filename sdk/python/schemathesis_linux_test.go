package python_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client"
	"github.com/sable/sable/internal/api/client/clienttest"
	"github.com/sable/sable/internal/testing/testenv"
)

// What Schemathesis makes up runs in sandboxes with no network, whose limits bound it.
const fuzzedServer = `
templates:
  default: {strict: false, limits: {memory: 64m, timeout: 2s, max_timeout: 2s, idle_timeout: 1h}}
tenants:
  fuzzed: {max_sandboxes: 200, rate: 100000}
server: {queue_timeout: 10ms}
`

// Made-up ids get no further than a 404, so the routes beneath a sandbox get real ones. A command that is
// followed must end, one that is fed or resized must not, and new ones must not push either out of its sandbox.
const fuzzerConfig = `
[[operations]]
exclude-path-regex = "/commands/"
parameters = { "path.id" = %[1]q }

[[operations]]
include-path-regex = "/commands/[^/]*(/events)?$"
parameters = { "path.id" = %[2]q, "path.command" = %[3]q }

[[operations]]
include-path-regex = "/(stdin|resize)$"
parameters = { "path.id" = %[2]q, "path.command" = %[4]q }

[[operations]]
include-path-regex = "/signal$"
parameters = { "path.id" = %[2]q, "path.command" = %[5]q }
`

// FUZZ_EXAMPLES and FUZZ_SEED make a longer or another run.
func TestSchemathesisFindsNoServerError(t *testing.T) {
	testenv.Slow(t)
	python, dir := tools(t), t.TempDir()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server, err := clienttest.Serve(testenv.CLI(), dir, fuzzedServer)
	check(err)
	defer func() { check(server.Stop()) }()
	key, err := server.Key("fuzzed")
	check(err)
	caller, err := client.New(server.URL, key)
	check(err)
	box, err := caller.Create(t.Context(), api.Setup{})
	check(err)
	calm, err := caller.Create(t.Context(), api.Setup{})
	check(err)
	ids := []any{box.ID, calm.ID}
	for _, line := range []string{"echo ended", "while :; do cat >/dev/null; sleep 0.1; done", "sleep 1h"} {
		command, err := clienttest.Start(t.Context(), caller.Sandbox(calm.ID), api.Start{Exec: api.Exec{Command: line}, Terminal: &api.TerminalSize{Rows: 24, Cols: 80}})
		check(err)
		ids = append(ids, command.ID)
	}
	check(os.WriteFile(filepath.Join(dir, "schemathesis.toml"), fmt.Appendf(nil, fuzzerConfig, ids...), 0o644))

	fuzz := func(filter, operations string) {
		t.Log(run(t, dir, []string{"no_proxy=*"}, python, "-m", "schemathesis.cli", "run", server.URL+"/openapi.json", filter, operations,
			"--header", "Authorization: Bearer "+key, "--no-color", "--generation-database", "none",
			"--checks", "not_a_server_error,response_schema_conformance,content_type_conformance",
			"--max-examples", cmp.Or(os.Getenv("FUZZ_EXAMPLES"), "15"), "--seed", cmp.Or(os.Getenv("FUZZ_SEED"), "1")))
	}
	// What can pause or end a sandbox or a command comes last. A watch is left out, since its answer never ends.
	fuzz("--exclude-operation-id-regex", "watch|pauseSandbox|extendSandbox|removeCommand|destroySandbox")
	if _, err := clienttest.Inspect(t.Context(), caller.Sandbox(box.ID)); err != nil {
		t.Errorf("the fuzzed sandbox ended, so later requests tested nothing: %v", err)
	}
	fuzz("--include-operation-id-regex", "pauseSandbox|extendSandbox|removeCommand")
	fuzz("--include-operation-id", "destroySandbox")
}
