package audit

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/native"
)

func TestALongLivedSandbox(t *testing.T) {
	freshHome(t)
	ctx, log := t.Context(), must(Open(Options{Files: true}))
	defer log.Close()
	sandbox := must(sable.Open(ctx, native.New(), sable.Spec{Recorder: log, Tenant: "acme"}))
	defer sandbox.Close()

	must(0, sandbox.WriteFile(ctx, "notes", []byte("one\n")))
	first := must(sandbox.Run(ctx, sable.Code{Language: sable.Bash, Source: "echo two >notes"}))
	must(sandbox.ReadFile(ctx, "notes"))

	shell := must(sandbox.Start(ctx, sable.Command{Argv: []string{"sh"}, Terminal: &sable.TerminalSize{Rows: 24, Cols: 80}}))
	must(shell.Write([]byte("echo $((6*7)); exit\n")))
	must(shell.Wait(ctx))
	sleeper := must(sandbox.Start(ctx, sable.Command{Argv: []string{"sleep", "600"}}))
	must(0, sleeper.Signal(ctx, "SIGKILL"))
	must(sleeper.Wait(ctx))
	must(sandbox.Start(ctx, sable.Command{Argv: []string{"sleep", "601"}}))
	must(0, sandbox.WriteFile(ctx, "last", []byte("word\n")))
	must(0, sandbox.Close())

	expect(t, 0, words("audit show", sandbox.ID()), "tenant: acme", "write /workspace/notes (4B", "| +one\n", "| -one\n    | +two\n", "read /workspace/notes",
		"background on a terminal", "| echo $((6*7)); exit\n", "42\n", "signal SIGKILL to "+sleeper.ID(), "| +word\n", "closed sandbox")
	if shown := expect(t, 0, words("audit show", first.ID), "opened sandbox", "| echo two >notes", "read /workspace/notes"); strings.Contains(shown, "background") {
		t.Errorf("a call shows with those after it:\n%s", shown)
	}
	if rows := list(t, "--tenant", "acme"); len(rows) != 4 || len(list(t, "--status", "unfinished")) != 0 {
		t.Errorf("the calls are %+v", rows)
	}
	if all := stored(auditlog.Filter{}); all[len(all)-1].Kind != "closed" || len(log.trails) != 0 {
		t.Errorf("the last record is %+v", all[len(all)-1])
	}
}

func TestACallShowsWithTheRulesThatItRanUnder(t *testing.T) {
	freshHome(t)
	ctx, log := t.Context(), must(Open(Options{}))
	defer log.Close()
	sandbox := must(sable.Open(ctx, native.New(), sable.Spec{Recorder: log, Network: sable.Network{MaxHosts: []string{"*.a.test"}}}))
	defer sandbox.Close()
	must(0, sandbox.SetNetwork(ctx, sable.NetworkChange{AllowHosts: []string{"b.a.test"}, Key: "k1", KeyTenant: "acme"}))
	first := must(sandbox.Exec(ctx, sable.Command{Argv: []string{"true"}}))
	must(sandbox.Exec(ctx, sable.Command{Argv: []string{"true"}}))
	must(0, sandbox.SetNetwork(ctx, sable.NetworkChange{}))
	must(0, sandbox.Close())

	const later = "allowed hosts are now: none"
	expect(t, 0, words("audit show", sandbox.ID()), later)
	if shown := expect(t, 0, words("audit show", first.ID), "may be allowed: *.a.test", "allowed hosts are now: b.a.test\n    by key: k1, of acme"); strings.Contains(shown, later) {
		t.Errorf("a call shows with later rules:\n%s", shown)
	}
}

func TestASandboxEndsWhenItsLogFails(t *testing.T) {
	freshHome(t)
	ctx, log, workspace := t.Context(), must(Open(Options{})), t.TempDir()
	defer log.Close()
	sandbox := must(sable.Open(ctx, native.New(), sable.Spec{Recorder: log, Workspace: workspace}))
	defer sandbox.Close()
	must(sandbox.Exec(ctx, sable.Command{Argv: []string{"touch", "before"}}))

	dir := must(auditlog.Dir())
	must(0, os.RemoveAll(dir))
	must(0, os.WriteFile(dir, nil, 0o600))
	result, err := sandbox.Exec(ctx, sable.Command{Argv: []string{"touch", "after"}})
	if made := must(os.ReadDir(workspace)); result != nil || err == nil || len(made) != 1 {
		t.Errorf("got %v and %v, and the workspace has %v", result, err, made)
	}
}

func TestOutputBetweenCallsIsShownWithinTheLimit(t *testing.T) {
	freshHome(t)
	ctx, log := t.Context(), must(Open(Options{OutputLimit: 100}))
	defer log.Close()
	sandbox := must(sable.Open(ctx, native.New(), sable.Spec{Recorder: log}))
	defer sandbox.Close()
	for _, job := range []string{"seq 1000", "echo last words >&2"} {
		must(sandbox.Run(ctx, sable.Code{Language: sable.Bash, Source: "rm -f go done; (until [ -e go ]; do sleep .02; done; " + job + "; touch done) &"}))
		must(0, sandbox.WriteFile(ctx, "go", nil))
		for _, err := sandbox.ReadFile(ctx, "done"); errors.Is(err, fs.ErrNotExist); _, err = sandbox.ReadFile(ctx, "done") {
			time.Sleep(20 * time.Millisecond)
		}
	}
	must(0, sandbox.Close())
	shown := expect(t, 0, words("audit show", sandbox.ID()), "stdout outside any call\n    | 1\n", "| 1000\n", "stdout: 100 of 3893 bytes kept", "stderr outside any call\n    | last words\n")
	if strings.Contains(shown, "unfinished") || len(list(t)) != 2 || len(log.trails) != 0 {
		t.Errorf("output outside any call is taken for a call:\n%s", shown)
	}
}
