package audit

import (
	"os"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/auditlog"
	"github.com/sable/sable/native"
)

func TestALongLivedSandbox(t *testing.T) {
	freshHome(t)
	ctx, log := t.Context(), must(Open(Options{Files: true}))
	defer log.Close()
	box := must(sable.Open(ctx, native.New(), sable.Spec{Recorder: log, Tenant: "acme"}))
	defer box.Close()

	must(0, box.WriteFile(ctx, "notes", []byte("one\n")))
	first := must(box.Run(ctx, sable.Code{Language: sable.Bash, Source: "echo two >notes"}))
	must(box.ReadFile(ctx, "notes"))

	shell := must(box.Start(ctx, sable.Command{Argv: []string{"sh"}, Terminal: &sable.TerminalSize{Rows: 24, Cols: 80}}))
	must(shell.Write([]byte("echo $((6*7)); exit\n")))
	must(shell.Wait(ctx))
	sleeper := must(box.Start(ctx, sable.Command{Argv: []string{"sleep", "600"}}))
	must(0, sleeper.Signal(ctx, "SIGKILL"))
	must(sleeper.Wait(ctx))
	must(box.Start(ctx, sable.Command{Argv: []string{"sleep", "601"}}))
	must(0, box.WriteFile(ctx, "last", []byte("word\n")))
	must(0, box.Close())

	expect(t, 0, words("audit show", box.ID()), "tenant: acme", "write /workspace/notes (4B", "| +one\n", "| -one\n    | +two\n", "read /workspace/notes",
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

func TestASandboxEndsWhenItsLogFails(t *testing.T) {
	freshHome(t)
	ctx, log, workspace := t.Context(), must(Open(Options{})), t.TempDir()
	defer log.Close()
	box := must(sable.Open(ctx, native.New(), sable.Spec{Recorder: log, Workspace: workspace}))
	defer box.Close()
	must(box.Exec(ctx, sable.Command{Argv: []string{"touch", "before"}}))

	dir := must(auditlog.Dir())
	must(0, os.RemoveAll(dir))
	must(0, os.WriteFile(dir, nil, 0o600))
	result, err := box.Exec(ctx, sable.Command{Argv: []string{"touch", "after"}})
	if made := must(os.ReadDir(workspace)); result != nil || err == nil || len(made) != 1 {
		t.Errorf("got %v and %v, and the workspace has %v", result, err, made)
	}
}
