package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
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
	"github.com/sable/sable/internal/testing/testenv"
)

type jobResult struct {
	ID     json.RawMessage `json:"id"`
	CallID string          `json:"call_id"`
	sable.Result
}

// jobResults returns results by their ids' JSON, and fails if one comes twice.
func jobResults(t *testing.T, text string) map[string]jobResult {
	t.Helper()
	results := map[string]jobResult{}
	for line := range strings.Lines(text) {
		var r jobResult
		if err := json.Unmarshal([]byte(line), &r); err != nil || results[string(r.ID)].CallID != "" {
			t.Fatalf("%q is a repeat or no result: %v", line, err)
		}
		results[string(r.ID)] = r
	}
	return results
}

func batchFile(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBatchRunsEachJobAfreshAndReportsTheRest(t *testing.T) {
	config := batchFile(t, t.TempDir(), "sable.yaml", "templates: {other: {env: {WHO: other}}}")
	got := runCLI(`{"id":1,"code":"import os, sys; open('left', 'w'); os.mark = 1; print('colorsys' in sys.modules)"}
{"id":"1","code":"import os; print(os.listdir(), hasattr(os, 'mark'))"}
not a job
{"id":1,"code":"print('again')"}
{"id":"greedy","code":"","limits":{"memory":"1g"}}
{"id":"nosy","code":"","allow_hosts":["example.test"]}
{"id":"lost","code":"","template":"none"}
{"id":"slow","code":"import time; time.sleep(20)","limits":{"timeout":"200ms"}}
{"id":"all","language":"bash","code":"cat - f; echo $WHO $1; exit 3","stdin":"a ","files":[{"path":"f","content":"b "}],"args":["c"],"template":"other"}
`, "batch", "--jobs", "1", "--memory", "256m", "--preload", "colorsys", "--config", config)
	results := jobResults(t, got.stdout)
	if got.status != 1 || len(results) != 4 {
		t.Fatalf("got %+v", got)
	}
	for id, want := range map[string]string{`1`: "ok 0 True\n", `"1"`: "ok 0 [] False\n", `"slow"`: "timeout 124 ", `"all"`: "error 3 a b other c\n"} {
		if r := results[id]; fmt.Sprint(r.Status, " ", r.ExitCode, " ", r.Stdout) != want {
			t.Errorf("job %s: got %+v, want %q", id, r, want)
		}
	}
	for _, report := range []string{"line 3: ", "line 4: id 1: line 1 has", `line 5: id "greedy": limits.memory`, `line 6: id "nosy": allow_hosts`, "line 7: ", "5 with no result"} {
		if !strings.Contains(got.stderr, report) {
			t.Errorf("%q is not in %s", report, got.stderr)
		}
	}
	if shown := runCLI("", "audit", "show", results[`"all"`].CallID); !strings.Contains(shown.stdout, "echo $WHO") {
		t.Errorf("the audit log has %+v", shown)
	}
}

func TestBatchForksUnlessItIsToldNotTo(t *testing.T) {
	config := batchFile(t, t.TempDir(), "sable.yaml", "templates: {default: {preload: [colorsys]}, anew: {preload: [colorsys], fork: false}}")
	const job = `{"id":%d,"code":"import sys; print('colorsys' in sys.modules, id(sys), hash('a'))"}` + "\n"
	for flag, forked := range map[string]bool{"--jobs=2": true, "--no-fork": false, "--template=anew": false} {
		got := runCLI(fmt.Sprintf(job+job, 1, 2), "batch", "--backend=native", "--config", config, flag)
		results := jobResults(t, got.stdout)
		one, two := strings.Fields(results["1"].Stdout), strings.Fields(results["2"].Stdout)
		if got.status != 0 || len(one)+len(two) != 6 || one[0] != "True" && two[0] != "True" || (one[1] == two[1]) != forked || (one[2] == two[2]) != forked {
			t.Errorf("%s: got %+v", flag, got)
		}
	}
}

func TestBatchResumesAfterASignal(t *testing.T) {
	for signal, status := range map[syscall.Signal]int{syscall.SIGKILL: -1, syscall.SIGINT: 130} {
		dir := t.TempDir()
		output, jobs := filepath.Join(dir, "results"), ""
		for i := range 4 { // job 2 stalls the first time
			jobs += fmt.Sprintf(`{"id":%d,"language":"bash","code":"echo %[1]d >>ran; [ %[1]d != 2 ] || ! mkdir stalled || sleep 25"}`+"\n", i)
		}
		args := []string{"batch", batchFile(t, dir, "jobs", jobs), "--jobs", "1", "--workspace", dir, "--output", output, "--resume"}
		cmd := exec.Command(testenv.CLI(), args...)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		for late := time.Now().Add(time.Minute); time.Now().Before(late); time.Sleep(10 * time.Millisecond) {
			if _, err := os.Stat(filepath.Join(dir, "stalled")); err == nil {
				break
			}
		}
		_ = cmd.Process.Signal(signal)
		_ = cmd.Wait()
		before, _ := os.ReadFile(output)
		if cmd.ProcessState.ExitCode() != status || len(jobResults(t, string(before))) != 2 {
			t.Fatalf("%s: %s with %s", signal, cmd.ProcessState, before)
		}
		batchFile(t, dir, "results", string(before)+`{"id":2,"call_id":"cu`)
		got := runCLI("", args...)
		after, _ := os.ReadFile(output)
		order, _ := os.ReadFile(filepath.Join(dir, "ran"))
		if got.status != 0 || len(jobResults(t, string(after))) != 4 || !strings.HasPrefix(string(after), string(before)) || string(order) != "0\n1\n2\n2\n3\n" {
			t.Errorf("%s: got %+v, having run %q, with %s", signal, got, order, after)
		}
	}
}

func TestBatchKeepsItsFilesFromTheCode(t *testing.T) {
	dir := t.TempDir()
	jobs := batchFile(t, dir, "jobs", `{"id":1,"language":"bash","code":"for f in jobs results other; do echo >>$f && echo $f; done"}`)
	got := runCLI("", "batch", jobs, "--workspace", dir, "--output", filepath.Join(dir, "results"))
	text, _ := os.ReadFile(filepath.Join(dir, "results"))
	if got != (ran{}) || jobResults(t, string(text))["1"].Stdout != "other\n" {
		t.Errorf("got %+v and %s", got, text)
	}
}

func TestBatchAnswersWhileItsInputIsOpen(t *testing.T) {
	cmd := exec.Command(testenv.CLI(), "batch", "--jobs", "2")
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	fmt.Fprintln(stdin, `{"id":"slow","code":"import time; time.sleep(25)"}`+"\n"+`{"id":"quick","code":"print(4)"}`)
	results := bufio.NewReader(stdout)
	first, _ := results.ReadString('\n')
	_ = cmd.Process.Signal(os.Interrupt)
	rest, _ := io.ReadAll(results)
	_ = cmd.Wait()
	if jobResults(t, first)[`"quick"`].Stdout != "4\n" || len(rest) > 0 || cmd.ProcessState.ExitCode() != 130 {
		t.Errorf("got %q, then %q and %s", first, rest, cmd.ProcessState)
	}
}

func TestBatchDrawsABarOnATerminal(t *testing.T) {
	cmd := exec.Command(testenv.CLI(), "batch", batchFile(t, t.TempDir(), "jobs", "bad\n\n"+`{"id":1,"code":"import time; time.sleep(0.5)"}`))
	cmd.Env = append(os.Environ(), "TERM=xterm")
	terminal, err := pty.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	screen, _ := io.ReadAll(terminal)
	_ = cmd.Wait()
	for _, want := range []string{"\r[##########          ] 1/2", "\r\x1b[K{\"id\":1,", "sable: 1 ok, 1 with no result"} {
		if !strings.Contains(string(screen), want) {
			t.Errorf("%q is not in %q", want, screen)
		}
	}
}

func TestBatchRefusesWithTheCause(t *testing.T) {
	const text = `{"id":1,"code":""}`
	dir := t.TempDir()
	jobs := batchFile(t, dir, "jobs", text)
	for line, cause := range map[string]string{
		"--resume":                  "--output",
		"--jobs 0":                  "above zero",
		"--jobs 99999":              "too many",
		"a b":                       "--output",
		dir:                         "folder",
		dir + "/none":               "no such file",
		"-o " + jobs:                "not empty",
		"--resume -o " + jobs:       "not a result",
		jobs + " -o " + jobs:        "holds the jobs",
		"-o /dev/full":              "no space",
		"--template none":           "no template",
		"--memory 1m":               "too small",
		"--workspace " + dir + "/x": dir,
	} {
		got := runCLI(text, append([]string{"batch"}, strings.Fields(line)...)...)
		if got.status != exitRefused || got.stdout != "" || !strings.Contains(got.stderr, cause) || strings.Count(got.stderr, "\n") != 1 {
			t.Errorf("%s: got %+v", line, got)
		}
	}
	if got := runCLI(text, "batch", "--preload", "absent"); got.status != exitRefused || !strings.Contains(got.stderr, "No module named 'absent'") {
		t.Errorf("a preload that fails: got %+v", got)
	}
	if after, _ := os.ReadFile(jobs); string(after) != text {
		t.Errorf("the jobs became %q", after)
	}
}

func TestBatchResumeRunsAChangedJobAgain(t *testing.T) {
	dir := t.TempDir()
	const unhashed = `{"id":"old","call_id":"c","status":"ok","stdout":"kept"}` + "\n"
	output := batchFile(t, dir, "results", unhashed)
	resume := func(jobs string) (string, map[string]jobResult) {
		t.Helper()
		got := runCLI(`{"id":"old","code":"print(0)"}`+"\n"+jobs, "batch", "--jobs", "1", "--output", output, "--resume")
		text, _ := os.ReadFile(output)
		if got.status != 0 || !strings.HasPrefix(string(text), unhashed) {
			t.Fatalf("got %+v and %s", got, text)
		}
		return string(text), jobResults(t, string(text))
	}
	first, before := resume(`{"id":1,"code":"print(1)"}` + "\n" + `{"id":2,"code":"print(2)","stdin":"a"}`)
	const edited = `{"id":1,"code":"print(3)"}` + "\n" + `{"stdin": "\u0061", "code": "print(2)", "id": 2.0}`
	second, after := resume(edited)
	if len(after) != 3 || after["1"].Stdout != "3\n" || after["2"].CallID != before["2"].CallID {
		t.Fatalf("got %s", second)
	}
	// A batch that is killed leaves the new result after the old.
	batchFile(t, dir, "results", first+strings.SplitAfter(second, "\n")[2])
	if third, _ := resume(edited); third != second {
		t.Errorf("got %s, want %s", third, second)
	}
}
