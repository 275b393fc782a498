package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type ran struct {
	status         int
	stdout, stderr string
}

func runCLI(stdin string, args ...string) ran { return runProgram(stdin, testenv.CLI(), args...) }

func runProgram(stdin, program string, args ...string) ran {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	_ = cmd.Run()
	return ran{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// split cuts a command line at spaces; an underscore stands for a space within an argument.
func split(line string) []string {
	args := strings.Fields(line)
	for i := range args {
		if !strings.HasPrefix(args[i], "/") {
			args[i] = strings.ReplaceAll(args[i], "_", " ")
		}
	}
	return args
}

func TestRunAndExec(t *testing.T) {
	dir := t.TempDir()
	script := filepath.Join(dir, "args.py")
	if err := os.WriteFile(script, []byte("import sys; print(sys.argv[1:], sys.stdin.read())"), 0o644); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PASSED", "on")
	for line, want := range map[string]ran{
		"run -c print(2+2)":               {0, "4\n", ""},
		"run -":                           {0, "in\n", ""},
		"run " + script + " -- -x --json": {0, "['-x', '--json'] print('in')\n", ""},
		"run --lang bash -c echo_$1;echo_e>&2;exit_3 -- first": {3, "first\n", "e\n"},
		"exec printf %s -n":                             {0, "-n", ""},
		"exec -e A=b=c -e PASSED -- printenv A PASSED":  {0, "b=c\non\n", ""},
		"exec -v " + dir + ":/data -w /data -- ls":      {0, "args.py\n", ""},
		"exec --output-limit 2 -- echo streamed whole":  {0, "streamed whole\n", ""},
		"exec --ulimit nofile=99:99 -- sh -c ulimit_-n": {0, "99\n", ""},
		"exec -- missing":                               {127, "", "sable: missing: command not found\n"},
	} {
		if got := runCLI("print('in')", split(line)...); got != want {
			t.Errorf("%s: got %+v, want %+v", line, got, want)
		}
	}
}

func TestCompletionDescribesAFlagAsHelpDoes(t *testing.T) {
	if got := runCLI("", "__complete", "run", "--works"); !strings.HasPrefix(got.stdout, "--workspace\tmount this folder ") {
		t.Errorf("got %+v", got)
	}
}

func TestALimitIsOneLineOrAResult(t *testing.T) {
	for line, want := range map[string]struct {
		status int
		word   string
		result sable.Status
	}{
		"--timeout 0.3 -c while_True:pass":                      {124, "time limit of 300ms", sable.StatusTimeout},
		"--cpu-time 300ms -c while_True:pass":                   {124, "CPU time", sable.StatusCPUTime},
		"--memory 64m -c x=[0]*10**8;import_time;time.sleep(9)": {137, "memory limit of 64MiB", sable.StatusOutOfMemory},
	} {
		got := runCLI("", split("run "+line)...)
		if got.status != want.status || !strings.Contains(got.stderr, want.word) || strings.Count(got.stderr, "\n") != 1 {
			t.Errorf("%s: got %+v", line, got)
		}
		got = runCLI("", split("run --json "+line)...)
		var result sable.Result
		if err := json.Unmarshal([]byte(got.stdout), &result); err != nil || result.Status != want.result || result.ExitCode != got.status || got.stderr != "" {
			t.Errorf("--json %s: got %+v, %v", line, got, err)
		}
	}
}

func TestBadInputGetsOneLineWithARemedy(t *testing.T) {
	for line, cause := range map[string]string{
		"frobnicate":                        "frobnicate",
		"version now":                       "now",
		"completion csh":                    "csh",
		"run":                               "no code",
		"run --nope -c 1":                   "--nope",
		"run /no/such.py":                   "/no/such.py",
		"run /tmp":                          "/tmp",
		"run a.py b":                        "after --",
		"run a.py --verbose":                "after --",
		"run -c 1 a.py":                     "both",
		"run --lang cobol -c 1":             "cobol",
		"run --backend jail -c 1":           "jail",
		"run --isolation high -c 1":         "high",
		"run --isolation hosted -c 1":       "hosted",
		"run --memory lots -c 1":            "lots",
		"run --memory 0 -c 1":               "above zero",
		"run --memory 1m -c 1":              "too small",
		"run --disk 1k -c 1":                "too small",
		"run --cpus NaN -c 1":               "NaN",
		"run --cpus Inf -c 1":               "out of range",
		"run --pids-limit -1 -c 1":          "-1",
		"run --ulimit nproc=5 -c 1":         "nofile",
		"run --ulimit nofile=3 -c 1":        "too small",
		"run --timeout soon -c 1":           "soon",
		"run --workspace /no/such -c 1":     "/no/such",
		"run --workspace= -c 1":             "empty",
		"run --kernel= -c 1":                "--kernel is empty",
		"doctor --backend native --image=":  "--image is empty",
		"audit save --output= 1234":         "--output is empty",
		"batch --output=":                   "--output is empty",
		"completion nonsense":               "not a command",
		"image nonsense":                    "not a command",
		"run --no-audit --audit-files -c 1": "--no-audit records nothing, so --audit-files and --audit-output-limit would",
		"exec --script-deps true":           "--script-deps needs the script",
		"image refresh --runtime= 123456":   "--runtime is empty",
		"run --workspace /usr/bin/env -c 1": "/workspace",
		"run -v /usr -c 1":                  "HOST:GUEST",
		"run -v /usr:/data:z -c 1":          "HOST:GUEST",
		"run -v /usr:data -c 1":             "absolute",
		"run -v /:/host -c 1":               "unsafe",
		"run -e NOT-SET-ANYWHERE -c 1":      "NOT-SET-ANYWHERE",
		"run -e =x -c 1":                    "environment variable",
		"run --python /no/python -c 1":      "/no/python",
		"run --hide [ -c 1":                 "glob",
		"run --collect *.png -c 1":          "--json",
		"run --json --collect [ -c 1":       "glob",
		"run -":                             "larger than 8MiB",
		"exec":                              "no command",
		"exec -w /no/such -- true":          "/no/such",
	} {
		stdin := ""
		if line == "run -" {
			stdin = strings.Repeat("#", protocol.MaxCodeSize+1)
		}
		got := runCLI(stdin, split(line)...)
		if got.status != 125 || got.stdout != "" || strings.Count(got.stderr, "\n") != 1 || !strings.Contains(got.stderr, cause) || !strings.Contains(got.stderr, "; ") {
			t.Errorf("%s: got %+v", line, got)
		}
	}
}

func TestEndingSableLeavesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		signal syscall.Signal
		status int
	}{"Ctrl-C": {syscall.SIGINT, 130}, "SIGTERM": {syscall.SIGTERM, 143}, "SIGKILL": {syscall.SIGKILL, -1}, "a closed pipe": {0, 141}} {
		home := t.TempDir()
		// The first sleep lets the janitor start, so that no later run has to sweep.
		cmd := exec.Command(testenv.CLI(), "exec", "--no-audit", "--disk", "1g", "--", "sh", "-c", "sleep 1; while echo tick; do sleep 0.1; done")
		cmd.Env = append(os.Environ(), "SABLE_HOME="+home)
		stdout, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		_, _ = bufio.NewReader(stdout).ReadString('\n')
		held := func() []string { found, _ := filepath.Glob(home + "/*/sable-*"); return found }
		if len(held()) == 0 {
			t.Fatalf("%s: the live sandbox has no cleanup record", name)
		}
		_ = cmd.Process.Signal(c.signal)
		if c.signal == 0 {
			stdout.Close()
		}
		_ = cmd.Wait()
		if cmd.ProcessState.ExitCode() != c.status {
			t.Errorf("%s: got %v, want %d", name, cmd.ProcessState, c.status)
		}
		// A cleanup record goes only after the cgroups and folders that it names.
		for deadline := time.Now().Add(time.Minute); c.signal == syscall.SIGKILL && len(held()) > 0 && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
		if left := held(); len(left) > 0 {
			t.Errorf("%s left %v", name, left)
		}
	}
}

func TestTheLogHasTheExitStatusAfterASignal(t *testing.T) {
	freshHome(t)
	logsItsTermination(t, "exec", "--", "sh", "-c", "echo ready; sleep 25")
}

// logsItsTermination sends the command SIGTERM after its first line, and checks its exit status and the log's.
func logsItsTermination(t *testing.T, args ...string) {
	t.Helper()
	cmd := exec.Command(testenv.CLI(), args...)
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = bufio.NewReader(stdout).ReadString('\n')
	_ = cmd.Process.Signal(syscall.SIGTERM)
	_ = cmd.Wait()
	if log := runCLI("", "audit", "export").stdout; cmd.ProcessState.ExitCode() != 143 || !strings.Contains(log, `"exit_code":143`) {
		t.Errorf("got %v, and the log has %s", cmd.ProcessState, log)
	}
}

func TestTerminal(t *testing.T) {
	cmd := exec.Command(testenv.CLI(), "exec", "-it", "--timeout", "2m", "--", "bash", "--norc")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 33, Cols: 99})
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	var seen []byte
	await := func(want string) {
		t.Helper()
		for buf := make([]byte, 4096); !bytes.Contains(seen, []byte(want)); {
			n, err := terminal.Read(buf)
			seen = append(seen, buf[:n]...)
			if err != nil {
				t.Fatalf("waiting for %q: %v after %q", want, err, seen)
			}
		}
		seen = nil
	}
	await("$ ")
	_, _ = terminal.WriteString("stty size; until [ \"$(stty size)\" = '20 60' ]; do sleep 0.05; done; echo re$((1))sized\r")
	await("33 99")
	_ = pty.Setsize(terminal, &pty.Winsize{Rows: 20, Cols: 60})
	await("re1sized")
	_, _ = terminal.WriteString("exit 7\r")
	_ = cmd.Wait()
	if cmd.ProcessState.ExitCode() != 7 {
		t.Errorf("got %v", cmd.ProcessState)
	}
}

func TestDoctor(t *testing.T) {
	testenv.Slow(t)
	got := runCLI("", "doctor", "--backend", "native", "--json")
	var findings struct {
		Healthy  bool
		Backends []struct {
			Guards []struct{ Name, State string }
			AsRoot struct {
				Guards []struct{ Name, State string }
			} `json:"as_root"`
		}
	}
	err := json.Unmarshal([]byte(got.stdout), &findings)
	if err != nil || got.status != 0 || !findings.Healthy || min(len(findings.Backends[0].Guards), len(findings.Backends[0].AsRoot.Guards)) < 10 {
		t.Errorf("got %+v, %v", got, err)
	}
	t.Setenv("SABLE_GUEST", "/no/guest")
	cmd := exec.Command(testenv.CLI(), "doctor", "--backend", "native")
	if out, _ := cmd.Output(); cmd.ProcessState.ExitCode() != 1 || !bytes.Contains(out, []byte("native  does not work: SABLE_GUEST")) {
		t.Errorf("with no guest: got %s", out)
	}
}
