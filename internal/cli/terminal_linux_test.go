package cli

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/sable/sable/internal/testing/testenv"
)

// These are in the spelling of printf, and as bytes.
const (
	barScript = `\033[32mok\033[0m\r\033[K\033[1A`
	bar       = "\x1b[32mok\x1b[0m\r\x1b[K\x1b[1A"

	actsScript  = `\033]52;c;aGk=\007\033[6n\302\2356n\2336n`
	acts        = "\x1b]52;c;aGk=\a\x1b[6n\u009d6n\x9b6n"
	actsSpelled = `\x1b]52;c;aGk=\a\x1b[6n\u009d6n\x9b6n`
)

// onTerminal runs the CLI, and returns what its terminal was sent. That is its stderr, and its stdout too unless one is given.
func onTerminal(t *testing.T, stdin string, stdout io.Writer, args ...string) string {
	t.Helper()
	screen, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	if _, err := term.MakeRaw(int(tty.Fd())); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(testenv.CLI(), args...)
	cmd.Env = append(os.Environ(), "TERM=dumb") // for no progress bar of Sable's own
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), stdout, tty
	if stdout == nil {
		cmd.Stdout = tty
	}
	err = cmd.Start()
	tty.Close()
	if err != nil {
		t.Fatal(err)
	}
	seen, _ := io.ReadAll(screen) // a terminal ends with EIO
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%q: %v after %q", args, err, seen)
	}
	return string(seen)
}

// checkStreams takes the arguments that come before a command.
func checkStreams(t *testing.T, exec ...string) {
	shell := func(line string) []string { return append(exec[:len(exec):len(exec)], "--", "sh", "-c", line) }
	print := "printf '" + barScript + actsScript + "'"
	for line, want := range map[string]string{
		print:                       bar + actsSpelled,
		print + " >&2":              bar + actsSpelled,
		`printf '\033[?25l\033[31'`: "\x1b[?25l" + `\x1b[31` + "\x1b[?25h",
	} {
		if got := onTerminal(t, "", nil, shell(line)...); !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	if got := onTerminal(t, "", nil, shell(`printf '\033['; printf 6n >&2`)...); strings.Contains(got, "\x1b") {
		t.Errorf("from both streams: got %q", got)
	}
	var piped bytes.Buffer
	if got := onTerminal(t, "", &piped, shell(print+";"+print+" >&2")...); !strings.HasSuffix(got, bar+actsSpelled) || piped.String() != bar+acts {
		t.Errorf("the terminal got %q, and the pipe %q", got, &piped)
	}
	exec = append(exec, "-t")
	if got := onTerminal(t, "", nil, shell(print)...); !strings.Contains(got, bar+acts) {
		t.Errorf("with -t: got %q", got)
	}
}

func TestASandboxCannotActOnTheTerminal(t *testing.T) {
	checkStreams(t, "exec")

	t.Setenv("SABLE_HOME", t.TempDir())
	const code = `s = "shown\x1b]0;t\a\x9d0;t\x9c"; print(s); open(s, "w").write(s)`
	check := func(stdin string, args ...string) {
		t.Helper()
		if got := onTerminal(t, stdin, nil, args...); strings.ContainsAny(got, "\x1b\a\u009d") || !strings.Contains(got, "shown") {
			t.Errorf("%q: got %q", args, got)
		}
	}
	check("", "run", "--workspace", t.TempDir(), "--review", "-c", code)
	id, _, _ := strings.Cut(strings.Split(succeeds(t, "", "changes", "ls"), "\n")[1], " ")
	check("", "changes", "diff", id)
	check("", "audit", "show", id)
	check("", "audit", "export")
	check("", "run", "--json", "-c", code)
	check(`{"id": 1, "code": "print('shown\\x9d')"}`, "batch")
}

func remoteEscapedTerminal(t *testing.T, id string) {
	checkStreams(t, "exec", "--sandbox", id)
	succeeds(t, bar+acts, "cp", "-", id+":file")
	for _, args := range [][]string{{"cp", id + ":file", "-"}, {"run", "--sandbox", id, "--lang", "bash", "-c", "cat file"}} {
		if got := onTerminal(t, "", nil, args...); got != bar+actsSpelled {
			t.Errorf("%q: got %q", args, got)
		}
	}
}

func TestTheLogHasATerminalsExitStatusAfterASignal(t *testing.T) {
	t.Cleanup(freshHome(t))
	logsItsTermination(t, "exec", "-t", "--", "sh", "-c", "echo ready; sleep 300")
}
