//go:build unix

package conformance

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing/iotest"
	"time"

	"github.com/sable/sable"
)

// alive is a shell line that prints those of the pids in the file "pids" that still run.
const alive = `for p in $(cat pids); do read -r _ _ state _ 2>/dev/null < /proc/$p/stat && [ "$state" != Z ] && echo $p; done; true`

var commandCases = group{
	"python_is_python3": func(c *check) {
		b := c.used()
		b.exec("python", "-c", "import sys; print(sys.version_info[0], sys.argv[1:])", "a b").prints("3 ['a b']\n")
		// A venv that it makes must not depend on the sandbox's own folder.
		b.bash(`python -c 'import sys; print(sys.executable)' | grep -c /fallback/ || true`).prints("0\n")
	},
	"no_shell_state": func(c *check) {
		b := c.used()
		b.cell(sable.Bash, "set -e; false").ended(sable.StatusError, 1)
		b.cell(sable.Bash, "exit 3").ended(sable.StatusError, 3)
		b.cell(sable.Bash, "echo alive").prints("alive\n")
	},
	"no_stdin": func(c *check) {
		b := c.used()
		b.python("input()").raised("EOFError")
		b.exec("cat").prints("")
	},
	"much_stdin": func(c *check) {
		b, input := c.used(), strings.Repeat("0123456789", 500_000)
		run := func(argv ...string) outcome {
			return b.outcome(b.Exec(c.Context(), sable.Command{Argv: argv, Options: sable.Options{Stdin: strings.NewReader(input)}}))
		}
		run("wc", "-c").prints("5000000\n")
		run("head", "-c", "3").prints("012")
	},
	"failing_stdin_is_not_its_end": func(c *check) {
		options := sable.Options{Stdin: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrNoProgress))}
		if r, err := c.used().Exec(c.Context(), sable.Command{Argv: []string{"wc", "-c"}, Options: options}); !errors.Is(err, io.ErrNoProgress) || r.Stdout != "" {
			c.Errorf("got %s, %v", show(r), err)
		}
	},
	"not_found_and_not_executable": func(c *check) {
		b := c.used()
		c.contains("stderr", b.exec("no-such-program").ended(sable.StatusError, 127).Stderr, "no-such-program")
		c.must(b.WriteFile(c.Context(), "plain", []byte("echo hi")))
		c.equal("the cause", b.exec("./plain").ended(sable.StatusError, 126).Cause, sable.CauseNotExecuted)
		c.equal("the cause of a program's own 126", b.bash("exit 126").ended(sable.StatusError, 126).Cause, sable.Cause(""))
		b.bash("chmod +x plain").ok()
		b.exec("./plain").prints("hi\n")
	},
	"signals_are_not_guessed_at": func(c *check) {
		b := c.used()
		for name, code := range map[string]int{"SIGSEGV": 139, "SIGKILL": 137} {
			r := b.bash("kill -"+name+" $$").ended(sable.StatusKilled, code)
			c.equal("signal", r.Signal, name)
			c.equal("limits_hit", r.LimitsHit, []sable.Limit{})
		}
		b.bash("exit 137").ended(sable.StatusError, 137)
		b.bash("exit 124").ended(sable.StatusError, 124)
	},
	"environment_and_directory": func(c *check) {
		b := c.open(sable.Spec{Env: map[string]string{"A": "spec", "B": "spec"}})
		b.bash(`mkdir sub; [ "$PWD" = "$SABLE_WORKSPACE" ] && touch ~/x`).ok()
		options := sable.Options{Env: map[string]string{"B": "call = \n"}, Dir: "/workspace/sub"}
		b.script(sable.Code{Source: `echo "$A $B ${PWD##*/}"`, Language: sable.Bash, Options: options}).prints("spec call = \n sub\n")
	},
	"job_outlives_its_call": func(c *check) {
		b := c.fresh()
		b.bash("(until [ -e go ]; do sleep 0.05; done; echo late; touch done) & echo started").prints("started\n")
		c.must(b.WriteFile(c.Context(), "go", nil))
		c.eventually("the job ends", func() bool { return b.exec("ls", "done").ExitCode == 0 })
	},
	"timeout_cannot_be_trapped": func(c *check) {
		b := c.used()
		// Under emulation the shell may need longer to get as far as its echo.
		for limit := time.Second; limit < patience; limit *= 4 {
			source := "trap '' TERM INT HUP; echo $$ > pids; echo before; sleep 900; touch late"
			r := b.script(sable.Code{Source: source, Language: sable.Bash, Options: sable.Options{Timeout: limit}})
			if r.ended(sable.StatusTimeout, 124).hit(sable.LimitTimeout).Stdout == "before\n" {
				b.bash(alive + "; [ ! -e late ]").prints("")
				return
			}
		}
		c.Error("the output from before the kill was lost")
	},
	"cancel_kills_the_whole_tree": func(c *check) {
		b := c.used()
		bystander := b.background("echo ready; read line; echo $line")
		ctx, stdout := c.untilOutput()
		source := "sleep 901 & echo $! >> pids; setsid sleep 902 & echo $! >> pids; (setsid sleep 903 & echo $! >> pids); " + alive + " | wc -l; wait"
		source = strings.Replace(source, alive, "("+alive+")", 1)
		r, err := b.RunScript(ctx, sable.Code{Source: source, Language: sable.Bash, Options: sable.Options{Stdout: stdout}})
		if !errors.Is(err, context.Canceled) || r == nil {
			c.Fatalf("got %s, %v; want a result and the context's error", show(r), err)
		}
		c.equal("processes before the cancel", outcome{r, c}.ended(sable.StatusKilled, 130).Stdout, "3\n")
		b.bash(alive).prints("")
		_, err = bystander.Write([]byte("untouched\n"))
		c.must(err)
		b.outcome(bystander.Wait(c.Context())).prints("ready\nuntouched\n")
	},
}
