//go:build unix

package conformance

import (
	"strings"
	"time"

	"github.com/sable/sable"
)

// shell runs a cell in a lasting shell.
func (b *testSandbox) shell(source string, options ...sable.Options) outcome {
	b.c.Helper()
	code := sable.Code{Source: source, Language: sable.Bash, Interpreter: "main"}
	if len(options) > 0 {
		code.Options = options[0]
	}
	return b.outcome(b.RunCell(b.c.Context(), code))
}

// prepared has a shell with some of each kind of state, which showState prints as shownState.
func (b *testSandbox) prepared() *testSandbox {
	b.c.Helper()
	b.shell(`mkdir 'a b' && cd 'a b'; export A=$'1\n"é'; plain=2; declare -A map=([k]=3); f() { echo "f $plain"; }; alias g='f'; unset USER; umask 027`).ok()
	return b
}

const (
	showState  = `echo "${PWD##*/}"; printenv A USER; g; echo "${map[k]}"; umask`
	shownState = "a b\n1\n\"é\nf 2\n3\n0027\n"
)

var shellCases = group{
	"state_lasts_in_each_named_shell": func(c *check) {
		b := c.fresh().prepared()
		c.equal("state_lost", b.shell(showState).prints(shownState).StateLost, false)
		b.outcome(b.RunCell(c.Context(), sable.Code{Source: "echo ${A-none}", Language: sable.Bash, Interpreter: "other"})).prints("none\n")
		b.cell(sable.Bash, "B=1").ok()
		b.cell(sable.Bash, "echo ${A-none} ${B-none}").prints("none none\n")
		b.shell("touch made").changed("created /workspace/a b/made")
		c.must(b.StopInterpreter(c.Context(), sable.Bash, "main"))
		b.shell("echo ${A-none}").prints("none\n")
	},
	"habits_leave_the_shell_as_it_is": func(c *check) {
		b := c.fresh().prepared()
		pid := b.shell("echo $$").Stdout
		for _, test := range []struct {
			source, stdout string
			code           int
		}{
			{"set -euxo pipefail; trap 'echo NO' ERR", "", 0},
			{`false | true && echo "[$unset]"; false; echo on`, "[]\non\n", 0},
			{`echo "unclosed`, "", 2},
			{"if true; then", "", 2},
			{"cat <<EOF\ndone 7\nEOF\ncat <<EOF\nunclosed\n", "done 7\nunclosed\n", 0},
			{"cat; read -r line", "", 1},
			{"exec >log 2>&1 </dev/zero 3>&1 7>&1; echo hidden", "", 0},
			{"echo shown; break; echo NO", "shown\n", 0},
			{"return 4", "", 4},
			{"echo $?; set -a", "4\n", 0},
			{"set +a; env | grep __sable", "", 1},
			{`trap 'echo cleaned $?' EXIT; (exit 3)`, "cleaned 3\n", 3},
			{`echo() { :; }; read() { :; }; TMOUT=1 IFS=x`, "", 0},
			{`unset -f echo read; unset TMOUT IFS; sleep 600 & job=$!`, "", 0},
			{`kill %1; wait $job`, "", 143},
			{"", "", 0},
		} {
			r := b.shell(test.source)
			c.equal(test.source, []any{r.Stdout, r.ExitCode, r.StateLost}, []any{test.stdout, test.code, false})
		}
		b.shell("echo $$; " + showState).prints(pid + shownState)
	},
	"a_shell_that_ends_is_replaced": func(c *check) {
		b := c.fresh()
		if r := b.shell("A=1; exit 3").ended(sable.StatusError, 3); !r.StateLost || !strings.Contains(r.Hint, "replaced by a new one") {
			c.Errorf("got %s; want to be told of a new shell", show(r.Result))
		}
		b.prepared()
		for source, code := range map[string]int{"exit": 0, "set -e; (exit 7); echo NO": 7, "set -u; echo $NO": 1, "exec true": 0, "kill -9 $$": 137, "set -n": 0} {
			r := b.shell("cd /; A=changed; " + source)
			c.equal(source, []any{r.Stdout, r.ExitCode, r.StateLost, strings.Contains(r.Hint, "from before the command")}, []any{"", code, true, true})
			c.equal("state_lost in the next", b.shell(showState).prints(shownState).StateLost, false)
		}
		// Nothing runs in another folder than the one that it was meant for.
		b.shell(`rm -r "$PWD"`).ok()
		b.shell("exit").ok()
		r := b.shell("echo NO").ended(sable.StatusError, 1)
		c.equal("stdout and state_lost", []any{r.Stdout, r.StateLost}, []any{"", true})
		b.shell("echo ${A-none}").prints("none\n")
	},
	"a_stop_runs_no_more_and_spares_earlier_jobs": func(c *check) {
		b := c.fresh().prepared()
		b.shell(`(until [ -e go ]; do sleep 0.05; done; sleep 600 & echo $! >child; wait) >/dev/null 2>&1 &`).ok()
		ctx, stdout := c.untilOutput()
		r, _ := b.RunCell(ctx, sable.Code{
			Source:   `touch go; until [ -s child ]; do sleep 0.05; done; sleep 600 & echo $! >own; echo begun; touch "no$(sleep 600)"; touch no`,
			Language: sable.Bash, Interpreter: "main", Options: sable.Options{Stdout: stdout},
		})
		outcome{r, c}.ended(sable.StatusKilled, 130)
		b.shell("while :; do :; done; touch no", sable.Options{Timeout: 300 * time.Millisecond}).ended(sable.StatusTimeout, 124)
		b.shell(`kill "$(<child)" && ! kill "$(<own)" 2>/dev/null && ls`).prints("child\ngo\nown\n")
		b.shell(showState).prints(shownState)
	},
	"a_script_starts_as_a_copy": func(c *check) {
		b := c.fresh()
		code := sable.Code{Source: "echo ${A-none}", Language: sable.Bash, Interpreter: "main"}
		b.script(code).prints("none\n")
		b.prepared()
		code.Source = showState + "; cd /; A=changed"
		c.equal("stderr", b.script(code).prints(shownState).Stderr, "")
		p, err := b.StartScript(c.Context(), code)
		c.must(err)
		b.outcome(p.Wait(c.Context())).prints(shownState)
		b.shell(showState).prints(shownState)
		code.Source, code.Env, code.Dir = "echo $A $PWD", map[string]string{"A": "own"}, "/usr"
		b.script(code).prints("own /usr\n")
	},
	"a_copy_reads_functions_as_they_were_read": func(c *check) {
		b := c.fresh()
		b.shell("shopt -s extglob\nf() { case $1 in @(x|y)) ;; *) echo $1;; esac; }\nshopt -u extglob; alias f='f b'; : $RANDOM").ok()
		code := sable.Code{Source: "f; shopt -q extglob || echo shown >&2", Language: sable.Bash, Interpreter: "main"}
		c.equal("stderr", b.script(code).prints("b\n").Stderr, "shown\n")
		code.Source = "echo $RANDOM $RANDOM $RANDOM"
		if first := b.script(code).Stdout; b.script(code).Stdout == first {
			c.Errorf("two copies drew %s", first)
		}
	},
	"a_later_cells_env_and_dir_hold_for_that_cell": func(c *check) {
		b, first := c.fresh(), sable.Options{Env: map[string]string{"A": "first", "a.b": "c"}, Dir: "/usr"}
		b.shell("echo $A $PWD; A=set; cd /", first).prints("first /usr\n")
		b.shell("echo $A $PWD", first).prints("set /\n")
		b.shell("echo $A $B $PWD", sable.Options{Env: map[string]string{"A": "it's $(later)", "B": "b"}, Dir: "/etc"}).prints("it's $(later) b /etc\n")
		c.equal("stdout", b.shell("echo NO", sable.Options{Dir: "/nowhere"}).ended(sable.StatusError, 1).Stdout, "")
		b.shell("echo $A ${B-none} $PWD").prints("set none /\n")
	},
}
