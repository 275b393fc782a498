package audit

import (
	"bytes"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/render"
	"github.com/sable/sable/internal/testing/testenv"
)

// freshHome gives the test an empty log, on a machine that can run a sandbox.
func freshHome(t *testing.T) {
	t.Helper()
	t.Setenv("SABLE_HOME", t.TempDir())
	out, status := cli("", "exec", "--no-audit", "true")
	testenv.That(t, status == 0, "a back end that works: "+out)
}

// cli returns what sable printed on both streams, and its exit status.
func cli(stdin string, args ...string) (string, int) {
	cmd := exec.Command(testenv.CLI(), args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

// expect runs sable, and wants that exit status and each of the texts.
func expect(t *testing.T, status int, args []string, texts ...string) string {
	t.Helper()
	out, got := cli("", args...)
	if got != status {
		t.Fatalf("%q exited with %d, want %d:\n%s", args, got, status, out)
	}
	contains(t, out, texts...)
	return out
}

func contains(t *testing.T, out string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(out, text) {
			t.Errorf("%q is missing from:\n%.4000s", text, out)
		}
	}
}

func words(line string, more ...string) []string { return append(strings.Fields(line), more...) }

func list(t *testing.T, flags ...string) (rows []render.Row) {
	t.Helper()
	for line := range strings.Lines(expect(t, 0, words("audit ls --json --all", flags...))) {
		var row render.Row
		must(0, json.Unmarshal([]byte(line), &row))
		rows = append(rows, row)
	}
	return rows
}

func showLast(t *testing.T, texts ...string) string {
	t.Helper()
	return expect(t, 0, words("audit show", list(t)[0].ID[:8]), texts...)
}

func save(t *testing.T, text string) string {
	file := filepath.Join(t.TempDir(), "saved")
	must(0, os.WriteFile(file, []byte(text), 0o600))
	return file
}

func TestRunsAreRecordedByDefault(t *testing.T) {
	freshHome(t)
	if rows := list(t); len(rows) != 0 {
		t.Fatalf("--no-audit recorded %v", rows)
	}
	const program = `cat; printf '\033[2Jbad\n' >&2; echo 1 >made; exit 3`
	out, _ := cli("typed in\n", "exec", "--json", "-e", "TOKEN=hunter2", "--memory", "64m", "sh", "-c", program)
	var result sable.Result
	must(0, json.Unmarshal([]byte(out), &result))
	shown := expect(t, 0, words("audit show", result.ID), "memory 64MiB", "environment: TOKEN", "stdin\n    | typed in\n", "stdout\n    | typed in\n",
		`| \x1b[2Jbad`, "created /workspace/made", "error, exit 3", "closed sandbox "+result.SandboxID)
	if bySandbox := expect(t, 0, words("audit show", result.SandboxID)); bySandbox != shown {
		t.Errorf("the sandbox shows as:\n%s", bySandbox)
	}
	contains(t, expect(t, 0, words("audit show --json", result.ID)), `"result":`+strings.TrimSpace(out))
	dir := must(auditlog.Dir())
	for _, file := range must(os.ReadDir(dir)) {
		if bytes.Contains(must(os.ReadFile(filepath.Join(dir, file.Name()))), []byte("hunter2")) || must(file.Info()).Mode()&0o077 != 0 {
			t.Errorf("%s holds a variable's value, or is open to others", file.Name())
		}
	}

	between := time.Now().Format(time.RFC3339Nano)
	expect(t, 0, words("run --lang bash -c", "echo fine"))
	expect(t, 125, words("exec -w /nowhere true"))
	for flags, want := range map[string]string{
		"": "failed ok error", "--status ok": "ok", "--since " + between: "failed ok", "--until " + between: "error", "--since 1d --status failed": "failed",
		"--sandbox " + result.SandboxID[:8]: "error", "--tenant acme": "", "--status unfinished": "",
	} {
		var got []string
		for _, row := range list(t, words(flags)...) {
			got = append(got, row.Status)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("ls %s gives %v", flags, got)
		}
	}
	expect(t, 0, words("audit ls -n 2"), "bash: echo fine", "the newest 2")
}

func TestNetworkDecisionsAreRecorded(t *testing.T) {
	freshHome(t)
	testenv.Program(t, "curl")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") }))
	defer server.Close()
	port := server.URL[strings.LastIndex(server.URL, ":")+1:]
	expect(t, 0, words("exec --add-host allowed.test:127.0.0.1 --allow-host allowed.test:"+port+" sh -c",
		"curl -s http://denied.test/; curl -s http://allowed.test:"+port), "served")
	showLast(t, "allowed hosts: allowed.test:"+port, "network: denied", "denied.test", "network: allowed allowed.test port "+port)
}

func TestBadArgumentsAreExplained(t *testing.T) {
	freshHome(t)
	expect(t, 125, words("audit verify"), "there is no audit log")
	expect(t, 0, words("exec true"))
	for line, want := range map[string]string{
		"audit show": "name one", "audit show zz": "no call or sandbox", "audit ls --status fine": "not a status", "audit ls --tenant=": "empty",
		"audit ls --since 1h --until 2h": "swap", "audit prune": "--older-than", "audit prune --older-than 30": "not a time", "audit export x": "not expected",
		"audit verify /nowhere": "cannot read the export", "audit verify --checkpoint /dev/null": "not a checkpoint", "audit verify --key 1": "not a public key",
		"exec --audit-output-limit lots true": "unlimited", "exec --no-audit --audit-files true": "leave out",
	} {
		expect(t, 125, words(line), want)
	}
}

func TestOutputLimit(t *testing.T) {
	freshHome(t)
	output := expect(t, 0, words("exec --audit-output-limit 1k seq 300000"))
	showLast(t, "| 1\n", "bytes were not kept", "| 300000\n", fmt.Sprintf("1024 of %d bytes kept, sha256 of all %x", len(output), sha256.Sum256([]byte(output))))

	expect(t, 0, words("exec --json --output-limit 1k --audit-output-limit unlimited seq 300000"))
	var kept []byte
	for _, r := range stored(auditlog.Filter{Call: list(t)[0].ID, Kind: "stream"}) {
		kept = append(kept, r.Data...)
	}
	if string(kept) != output {
		t.Errorf("unlimited kept %d of %d bytes", len(kept), len(output))
	}
}

func TestAuditFilesShowsDiffs(t *testing.T) {
	freshHome(t)
	workspace := t.TempDir()
	must(0, os.Mkdir(filepath.Join(workspace, "sub"), 0o755))
	for name, text := range map[string]string{"sub/edited": "a\nb\n", "gone": "bye\n", "same": "untouched\n", ".env": "hunter2\n"} {
		must(0, os.WriteFile(filepath.Join(workspace, name), []byte(text), 0o644))
	}
	canary := save(t, "canary")
	expect(t, 0, words("exec --audit-files --workspace", workspace, "sh", "-c",
		`printf 'a\nc\n' >sub/edited; rm gone; echo hi >new; printf '\0' >binary; head -c 9000000 /dev/zero >big; ln -s "$0" link; ln -s .env inner`, canary))
	showLast(t, "|  a\n    | -b\n    | +c\n", "| -bye\n", "| +hi\n", "(binary;", "not kept: the file is larger", "flagged outward_link")
	exported := expect(t, 0, words("audit export"))
	for _, text := range []string{"untouched", "hunter2", "canary"} {
		if strings.Contains(exported, text) {
			t.Errorf("the log holds %q", text)
		}
	}

	expect(t, 0, words("exec --workspace", workspace, "sh", "-c", "seq 41 42 >new"))
	if shown := showLast(t, "modified /workspace/new"); strings.Contains(shown, "+42") {
		t.Errorf("contents were kept without --audit-files:\n%s", shown)
	}
}

func TestVerifyExportAndPrune(t *testing.T) {
	freshHome(t)
	dir := must(auditlog.Dir())
	expect(t, 0, words("exec echo first"))
	rolledBack := t.TempDir()
	must(0, os.CopyFS(filepath.Join(rolledBack, "audit"), os.DirFS(dir)))
	must(0, os.Chmod(filepath.Join(rolledBack, "audit", "key"), 0o600))
	between := time.Now().Format(time.RFC3339Nano)
	expect(t, 0, words("exec echo second"))
	checkpoint, key := expect(t, 0, words("audit checkpoint")), expect(t, 0, words("audit key"))
	exported := expect(t, 0, words("audit export"))
	expect(t, 0, words("audit verify --checkpoint", save(t, checkpoint+checkpoint)), "10 records verify", "match: 2")
	expect(t, 0, words("audit verify", save(t, expect(t, 0, words("audit export --since", between)))), "5 records verify")
	expect(t, 1, words("audit verify", save(t, strings.Replace(exported, `"second\n"`, `"other\n"`, 1))), "record 8 was edited")

	db := must(sql.Open("sqlite", filepath.Join(dir, "audit.db")))
	must(db.Exec("UPDATE records SET data = x'00' WHERE seq = 3"))
	must(0, db.Close())
	expect(t, 1, words("audit verify"), "record 3 was edited")
	expect(t, 1, words("audit verify --json"), `"record":3`)
	expect(t, 1, words("audit show", list(t)[1].ID), "record 3 was edited")
	expect(t, 1, words("audit prune --older-than", between), "--unsafe-unverified")
	expect(t, 0, words("audit prune --unsafe-unverified --older-than", between), "removed 5 records")
	expect(t, 0, words("audit verify --checkpoint", checkpoint), "5 before them were pruned")

	t.Setenv("SABLE_HOME", rolledBack)
	expect(t, 0, words("audit verify"))
	expect(t, 1, words("audit verify --checkpoint", checkpoint), "record 6 was removed")

	t.Setenv("SABLE_HOME", t.TempDir())
	expect(t, 1, words("audit verify --checkpoint", checkpoint), "there is no audit log")
	expect(t, 125, words("audit verify", save(t, exported)), "pass --key")
	if out, status := cli(exported, "audit", "verify", "--key", key, "-"); status != 0 {
		t.Errorf("an export on another machine: %s", out)
	}
}
