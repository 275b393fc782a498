package cli

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api/client/clienttest"
	"github.com/sable/sable/internal/testing/testenv"
)

// useServer starts a server for the test, and points the command line at it as the tenant acme.
func useServer(t *testing.T, config string) *clienttest.Server {
	t.Helper()
	server, err := clienttest.Serve(testenv.CLI(), t.TempDir(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Error(err, server.Log())
		}
	})
	key, err := server.Key("acme")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("SABLE_URL", server.URL)
	t.Setenv("SABLE_API_KEY", key)
	return server
}

func TestTheServersClients(t *testing.T) {
	testenv.Slow(t)
	server := useServer(t, "templates: {default: {strict: false}}\ntenants: {slow: {rate: 4}}")
	for name, test := range map[string]func(*testing.T, string){
		"as local runs": remoteAsLocal, "cells": remoteCells, "pipes": remotePipes, "hang up": remoteHangUp,
		"terminal": remoteTerminal, "copies": remoteCopies, "refusals": remoteRefusals, "list": remoteList, "earlier output": remoteEarlier,
		"escaped terminal": remoteEscapedTerminal, "a lasting shell": remoteShell,
		"a copy is whole": remoteCopyIsWhole, "a copy goes on": remoteCopyGoesOn, "a copy follows no link": remoteCopyFollowsNoLink,
		"a copy keeps mode 000": remoteCopyKeepsModeZero,
	} {
		t.Run(name, func(t *testing.T) {
			id := strings.TrimSpace(succeeds(t, "", "create", "--memory", "128m", "--label", "job=\x1b[2J"))
			t.Cleanup(func() { succeeds(t, "", "rm", id) })
			test(t, id)
		})
	}
	if left := succeeds(t, "", "ls", "-q"); left != "" {
		t.Errorf("rm left %q", left)
	}
	t.Run("a copy waits out the rate", func(t *testing.T) {
		key, err := server.Key("slow")
		if err != nil {
			t.Fatal(err)
		}
		t.Setenv("SABLE_API_KEY", key)
		dir, id := t.TempDir(), strings.TrimSpace(succeeds(t, "", "create"))
		const names = "abcdefghijklmn"
		for name := range strings.SplitSeq(names, "") {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(name), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		succeeds(t, "", "cp", dir+"/.", id+":")
		if got := succeeds(t, "", "exec", "--sandbox", id, "--", "sh", "-c", "cat *"); got != names {
			t.Errorf("got %q", got)
		}
	})
}

func succeeds(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	got := runCLI(stdin, args...)
	if got.status != 0 {
		t.Fatalf("%q: %+v", args, got)
	}
	return got.stdout
}

func remoteAsLocal(t *testing.T, id string) {
	for _, line := range []string{
		"exec -- sh -c cat;echo_e>&2;exit_7",
		`exec -- printf a\377\000€`,
		"exec -e A=1 -w /tmp -- sh -c echo_$A_$PWD",
		"exec -- missing",
		"exec --timeout 0.3 -- sleep 60",
		"exec -- sh -c kill_-SEGV_$$",
	} {
		args := split(line)
		local := runCLI("in", args...)
		if got := runCLI("in", append([]string{"exec", "--sandbox", id}, args[1:]...)...); got != local {
			t.Errorf("%s: got %+v, and locally %+v", line, got, local)
		}
	}
	var result sable.Result
	printed := succeeds(t, "piped", "exec", "--sandbox", id, "--json", "--collect", "out", "--", "tee", "out")
	if err := json.Unmarshal([]byte(printed), &result); err != nil || result.Stdout != "piped" || len(result.Files) != 1 || string(result.Files[0].Content) != "piped" {
		t.Errorf("--json printed %s (%v)", printed, err)
	}
}

func remoteCells(t *testing.T, id string) {
	script := filepath.Join(t.TempDir(), "a.SH")
	if err := os.WriteFile(script, []byte("echo $1; exit 3"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		line, stdout, word string
		status             int
	}{
		{"-c x=41", "", "", 0},
		{"-c print(x);1/0", "41\n", "ZeroDivisionError", 1},
		{"--timeout 0.3 -c while_True:pass", "", "time limit", 124},
		{"-c x+1", "42\n", "", 0},
		{script + " -- first", "first\n", "", 3},
		{"-c 1/0 -- script", "", "ZeroDivisionError", 1},
	} {
		got := runCLI("", split("run --sandbox "+id+" "+step.line)...)
		if got.status != step.status || got.stdout != step.stdout || strings.Count(got.stderr, step.word) != 1 {
			t.Errorf("%s: got %+v", step.line, got)
		}
	}
}

// startRemote starts the CLI with its stdin held open.
func startRemote(t *testing.T, args ...string) (*exec.Cmd, io.WriteCloser, *bufio.Reader) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.CLI(), args...)
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return cmd, stdin, bufio.NewReader(stdout)
}

func remotePipes(t *testing.T, id string) {
	const size = 30 << 20 // far more than a server keeps, or sockets hold
	cmd, stdin, stdout := startRemote(t, "exec", "--sandbox", id, "--timeout", "5m", "--", "sh", "-c", "head -n 1; yes | head -c 30M")
	_, _ = io.WriteString(stdin, "ping\n")
	line, _ := stdout.ReadString('\n')
	time.Sleep(time.Second) // a slow reader loses nothing
	if n, _ := io.Copy(io.Discard, stdout); line != "ping\n" || n != size || cmd.Wait() != nil {
		t.Errorf("got %q and %d bytes, with %v", line, n, cmd.ProcessState)
	}
	large := strings.Repeat("\xff"+rand.Text(), 200_000)
	if got := succeeds(t, large, "exec", "--sandbox", id, "--timeout", "5m", "--", "cat"); got != large {
		t.Errorf("of %d bytes, %d came back", len(large), len(got))
	}
	if got := succeeds(t, large, "exec", "--sandbox", id, "--", "echo", "unread"); got != "unread\n" {
		t.Errorf("got %q", got)
	}
}

func remoteHangUp(t *testing.T, id string) {
	for signal, status := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGKILL: -1} {
		cmd, _, stdout := startRemote(t, "exec", "--sandbox", id, "--timeout", "9m", "--", "sh", "-c", "echo $$; exec sleep 500")
		pid, _ := stdout.ReadString('\n')
		_ = cmd.Process.Signal(signal)
		_ = cmd.Wait()
		if cmd.ProcessState.ExitCode() != status {
			t.Errorf("after %v: %v", signal, cmd.ProcessState)
		}
		succeeds(t, "", "exec", "--sandbox", id, "--", "sh", "-c", "while kill -0 $0; do sleep 0.05; done", strings.TrimSpace(pid))
	}
}

func remoteTerminal(t *testing.T, id string) {
	cmd := exec.CommandContext(t.Context(), testenv.CLI(), "exec", "--sandbox", id, "--timeout", "1m", "-it", "--",
		"sh", "-c", `stty size; read word; until [ "$(stty size)" = "50 120" ]; do sleep 0.05; done; exit $word`)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100})
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	size, _ := bufio.NewReader(terminal).ReadString('\n')
	_ = pty.Setsize(terminal, &pty.Winsize{Rows: 50, Cols: 120})
	_, _ = terminal.WriteString("5\r")
	_ = cmd.Wait()
	if size != "30 100\r\n" || cmd.ProcessState.ExitCode() != 5 {
		t.Errorf("got %q and %v", size, cmd.ProcessState)
	}
}

func remoteCopies(t *testing.T, id string) {
	t.Chdir(t.TempDir())
	shell := func(script string) string { return hostShell(t, script) }
	shell(`mkdir -p tree/empty 'tree/a b' back outside; head -c 3000000 /dev/urandom >'tree/a b/x:y'; echo 'echo ran' >tree/run; chmod 755 tree/run; ln -s /etc/passwd tree/link`)
	succeeds(t, "", "cp", "tree", id+":")
	succeeds(t, "", "exec", "--sandbox", id, "--", "sh", "-ec", "tree/run")
	succeeds(t, "", "cp", id+":tree", "back")
	succeeds(t, "", "cp", id+":tree/.", "flat")
	succeeds(t, "", "cp", id+":/workspace/tree/run", "renamed")
	shell("diff -r --no-dereference tree back/tree; diff -r --no-dereference tree flat; flat/run; ./renamed")

	succeeds(t, "\xffpiped", "cp", "-", id+":deep/er/file")
	if got := succeeds(t, "", "cp", id+":deep/er/file", "-"); got != "\xffpiped" {
		t.Errorf("got %q", got)
	}
	succeeds(t, "", "cp", "renamed", id+":deep/er/file")
	if got := succeeds(t, "", "cp", id+":deep/er/file", "-"); got != "echo ran\n" {
		t.Errorf("got %q", got)
	}

	shell("mkdir trap; ln -s ../outside trap/er")
	for _, args := range [][]string{{"cp", id + ":deep/.", "trap"}, {"cp", id + ":missing", "renamed"}} {
		if got := runCLI("", args...); got.status != exitRefused {
			t.Errorf("%q: got %+v", args, got)
		}
	}
	if got := shell("ls -A outside; ./renamed"); got != "ran\n" {
		t.Errorf("after failed copies: %q", got)
	}
}

func remoteList(t *testing.T, id string) {
	if table := succeeds(t, "", "ls"); !strings.Contains(table, id) || !strings.Contains(table, "128m") || !strings.Contains(table, `job=\x1b[2J`) {
		t.Errorf("ls printed %q", table)
	}
	var boxes []struct{ ID string }
	if err := json.Unmarshal([]byte(succeeds(t, "", "ls", "--json")), &boxes); err != nil || len(boxes) != 1 || boxes[0].ID != id {
		t.Errorf("ls --json gave %v (%v)", boxes, err)
	}
}

func remoteRefusals(t *testing.T, id string) {
	refused := func(word string, args ...string) {
		t.Helper()
		if got := runCLI("", args...); got.status != exitRefused || got.stdout != "" || !strings.Contains(got.stderr, word) {
			t.Errorf("%q: got %+v, want %q", args, got, word)
		}
	}
	refused("--memory describes a new sandbox", "run", "--sandbox", id, "--memory", "1g", "-c", "1")
	refused("empty", "run", "--sandbox", "", "-c", "print('ran here')")
	refused(`no sandbox "missing"`, "cp", "missing:a", "-")
	refused(`no sandbox "missing"`, "exec", "--sandbox", "missing", "--", "true")
	refused(`no sandbox ".."`, "rm", "..")
	brief := strings.TrimSpace(succeeds(t, "", "create", "--lifetime", "500ms"))
	if got := runCLI("", "exec", "--sandbox", brief, "--", "sleep", "20"); got.status == 0 || strings.Count(got.stderr, "end of its lifetime") != 1 {
		t.Errorf("past its lifetime: got %+v", got)
	}
	refused("template", "create", "--memory", "100g")
	refused("ID:PATH", "cp", "a", "b")
	t.Setenv("SABLE_API_KEY", "wrong")
	refused("key", "ls")
	t.Setenv("SABLE_URL", "")
	refused("SABLE_URL", "ls")
}

func remoteShell(t *testing.T, id string) {
	shell := []string{"run", "--sandbox", id, "--lang", "bash", "--interpreter", "main", "-c"}
	succeeds(t, "", append(shell, "cd /tmp; A=1")...)
	if got := runCLI("", append(shell, "cd /; exit 3")...); got.status != 3 || !strings.Contains(got.stderr, "the shell was replaced") {
		t.Errorf("got %+v", got)
	}
	if got := succeeds(t, "", append(shell, "echo $PWD $A")...); got != "/tmp 1\n" {
		t.Errorf("got %q", got)
	}
	if got := runCLI("", "run", "--interpreter", "main", "-c", "1"); got.status != 125 || !strings.Contains(got.stderr, "give --sandbox") {
		t.Errorf("got %+v", got)
	}
}
