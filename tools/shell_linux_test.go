package tools_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/tools"
)

func TestTheShellLastsAndSaysWhenItIsReplaced(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	a.shell("cd /usr; export A=1; f() { echo $PWD $A; }")
	is(t, a.shell("f"), "/usr 1")
	says(t, a.shell("cd /; set -e; false; echo NO"), true, "exit code 1", "shell was replaced")
	is(t, a.shell("f"), "/usr 1")
	a.call("reset_sandbox")
	says(t, a.shell("f"), true, "f: command not found")
}

func TestACallAsksForTimeUpToTheMaximum(t *testing.T) {
	a := newAgent(t, sable.Spec{Limits: sable.Limits{Timeout: 50 * time.Millisecond, MaxTimeout: time.Minute}})
	says(t, a.shell("sleep 600"), true, "a longer `timeout`")
	is(t, a.call("run_command", "command", "sleep 0.1; echo done", "timeout", "60"), "done")
	is(t, a.call("execute_python", "code", "import time; time.sleep(0.1); 1", "timeout", "60"), "1")
	for _, timeout := range []string{"61", "-1", "1e300"} {
		says(t, a.call("run_command", "command", "touch made", "timeout", timeout), true, "nothing was done", "up to 60")
	}
	says(t, a.call("read_file", "path", "made"), true)
}

func TestACallDoesNotWaitForALongOne(t *testing.T) {
	t.Parallel()
	a := newAgent(t, sable.Spec{})
	a.shell("cd /tmp; export A=1; mkfifo gate")
	var first sync.WaitGroup
	first.Go(func() { is(t, a.shell("touch begun; cat gate"), "1") })
	for a.call("read_file", "path", "/tmp/begun").IsError {
		time.Sleep(10 * time.Millisecond)
	}
	says(t, a.shell("echo $A >gate; cd /"), false, "in a copy")
	first.Wait()
	is(t, a.shell("pwd"), "/tmp")
}

func TestAJobIsReadWaitedForAndStopped(t *testing.T) {
	t.Parallel()
	a := newAgent(t, sable.Spec{Limits: sable.Limits{Timeout: 10 * time.Second}})
	check := func(pairs ...string) *tools.Output { return a.call("check_job", pairs...) }
	says(t, check("job", "1"), true, "no jobs")
	a.shell("cd /tmp; export A=one; mkfifo gate")
	seen := a.call("run_command", "command", "echo $A; cat gate; echo three >&2; exit 3", "background", "true").Text
	for !strings.Contains(seen, "one") {
		seen = check("job", "1").Text
	}
	says(t, check("job", "1"), false, "(no output)", "Job 1 is running")
	a.shell("echo two >gate")
	if out := check("job", "1", "wait", "60"); !out.IsError || !strings.HasPrefix(out.Text, "two\n[stderr]\nthree\n[status] error, exit code 3") {
		t.Errorf("got %q", out.Text)
	}
	says(t, check("job", "1"), true, "has ended")

	says(t, a.call("run_command", "command", "setsid sleep 600 & echo $! >gate", "background", "true"), false, "Job 2 is running")
	a.shell("pid=$(<gate)")
	says(t, check("job", "7"), true, "use one of 2")
	says(t, check("job", "2", "stop", "true"), false, "Job 2 was stopped")
	says(t, a.shell("kill $pid"), true, "No such process")

	out := a.call("run_command", "command", "exec > >(cat); true &", "background", "true")
	if out.Result == nil {
		out = check("job", "3", "wait", "60")
	}
	says(t, out, false, "Job 3 has ended")
}

func TestAStoppedCommandCleansUp(t *testing.T) {
	t.Parallel()
	a := newAgent(t, sable.Spec{})
	const commit = "GIT_EDITOR=': >../gate; sleep 600 #' git -c user.name=a -c user.email=a@a commit -a; touch ../no"
	a.shell("mkfifo gate; git init -q r; cd r; touch f; git add f; trap : TERM")
	for _, stop := range []func(){
		func() {
			a.call("run_command", "command", commit, "background", "true")
			is(t, a.shell("cat ../gate; ls .git/*.lock"), ".git/index.lock")
			says(t, a.call("check_job", "job", "1", "stop", "true"), false, "was stopped")
		},
		func() {
			ctx, cancel := context.WithCancel(t.Context())
			var call sync.WaitGroup
			call.Go(func() { _, _ = a.Call(ctx, "run_command", arguments("command", commit)) })
			says(t, a.python("import os; open('gate').read(); os.path.exists('r/.git/index.lock')"), false, "True")
			cancel()
			call.Wait()
		},
	} {
		stop()
		says(t, a.shell("ls .git/index.lock ../no"), true, "'.git/index.lock': No such", "'../no': No such")
	}
}

var savedPath = regexp.MustCompile(`/home/user/\S+\.txt`)

func TestWhatIsCutIsSavedWhole(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	holds := func(out *tools.Output, part, command string) {
		t.Helper()
		says(t, out, out.IsError, "bytes cut", "The whole "+part+" is in")
		if strings.Contains(out.Text, "[hint]") {
			t.Errorf("there is a hint in %q", out.Text)
		}
		is(t, a.shell(fmt.Sprintf("%s | cmp - %s", command, savedPath.FindString(out.Note))), "(no output)")
	}
	holds(a.shell("seq 5000"), "stdout", "seq 5000")
	holds(a.shell("seq 500000 >&2"), "stderr", "seq 500000")
	holds(a.python("10**4200"), "result", "printf 1%04200d 0")
	out := a.call("run_command", "command", "mkfifo gate; cat gate; seq 400000", "background", "true")
	says(t, out, false, "is running")
	a.shell(": >gate")
	holds(a.call("check_job", "job", "1", "wait", "60"), "stdout", "seq 400000")
}

func TestSavedOutputLeavesRoomOnTheDisk(t *testing.T) {
	a := newAgent(t, sable.Spec{Limits: sable.Limits{Disk: 1 << 20}})
	for range 10 {
		says(t, a.shell("seq 100000"), false, "The first 128KiB of the stdout is in", "100000")
	}
	is(t, a.shell("cat ~/.output/* | wc -c"), "262144")
	says(t, a.shell("rm -r ~/.output; head -c 2M /dev/zero >full; seq 5000"), false, "could not be saved", "5000")
}

func TestColourCodesAreDropped(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	is(t, a.shell(`printf '\e[1;31mred\e[m\e(B \e]8;;http://a\e\\link\e]8;;\a\e[K \ec'`), `red link \x1bc`)
}
