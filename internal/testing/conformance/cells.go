//go:build unix

package conformance

import (
	"context"
	"errors"
	"time"

	"github.com/sable/sable"
)

// interrupted runs a cell that prints and then never ends, and hangs up on it.
func (b *testSandbox) interrupted(language sable.Language, source string) outcome {
	b.c.Helper()
	ctx, stdout := b.c.untilOutput()
	r, err := b.Run(ctx, sable.Code{Source: source, Language: language, Options: sable.Options{Stdout: stdout}})
	if !errors.Is(err, context.Canceled) || r == nil {
		b.c.Fatalf("got %s, %v; want a result and the context's error", show(r), err)
	}
	return outcome{r, b.c}.ended(sable.StatusKilled, 130)
}

var cellCases = group{
	"a_later_cells_env_and_dir_apply": func(c *check) {
		b := c.fresh()
		for language, source := range map[sable.Language]string{
			sable.Python:     "import os; print(os.getenv('A'), os.getcwd() == '/usr')",
			sable.JavaScript: "console.log(process.env.A, process.cwd() === '/usr' ? 'True' : 'False')",
		} {
			if language == sable.JavaScript && b.bash("command -v node").ExitCode != 0 {
				continue
			}
			run := func(options sable.Options) outcome {
				return b.outcome(b.Run(c.Context(), sable.Code{Source: source, Language: language, Options: options}))
			}
			run(sable.Options{Env: map[string]string{"A": "first"}}).prints("first False\n")
			run(sable.Options{Env: map[string]string{"A": "later"}, Dir: "/usr"}).prints("later True\n")
			run(sable.Options{Dir: "/nowhere"}).ended(sable.StatusError, 1)
			run(sable.Options{}).prints("first False\n")
		}
	},
	"a_long_error_is_whole": func(c *check) {
		r := c.fresh().cell(sable.Python, `raise Exception("x" * 20000)`).raised("Exception")
		c.equal("length and truncated", []any{len(r.Error.Value), r.Truncated}, []any{20000, []string{}})
	},
	"state_persists_in_each_interpreter": func(c *check) {
		b := c.fresh()
		b.cell(sable.Python, "x = 20").ok()
		b.outcome(b.Run(c.Context(), sable.Code{Source: "x", Interpreter: "other"})).raised("NameError")
		r := b.cell(sable.Python, "print('step 1'); 1/0").raised("ZeroDivisionError")
		c.equal("stdout", r.Stdout, "step 1\n")
		b.cell(sable.Python, "open('a', 'w').close(); x + 1").gives("21").changed("created /workspace/a")
	},
	"no_stdin": func(c *check) {
		b := c.fresh()
		b.cell(sable.Python, "input()").raised("EOFError")
		b.cell(sable.Python, "!cat").ok()
		b.cell(sable.Python, "1+1").gives("2")
	},
	"output_of_children_and_c": func(c *check) {
		c.fresh().cell(sable.Python, "import os, ctypes\nos.system('echo child')\nctypes.CDLL(None).puts(b'c');").prints("child\nc\n")
	},
	"interrupt_keeps_state": func(c *check) {
		b := c.fresh().needs("node")
		for language, loop := range map[sable.Language]string{sable.Python: "print('in')\nwhile True: pass", sable.JavaScript: "console.log('in'); for (;;);"} {
			b.cell(language, "x = 1").ok()
			r := b.outcome(b.Run(c.Context(), sable.Code{Source: loop, Language: language, Options: sable.Options{Timeout: 500 * time.Millisecond}}))
			c.equal("state_lost after a timeout", r.ended(sable.StatusTimeout, 124).hit(sable.LimitTimeout).StateLost, false)
			c.equal("state_lost after a cancel", b.interrupted(language, loop).StateLost, false)
			b.cell(language, "x").gives("1")
		}
	},
	"lost_state_is_said": func(c *check) {
		b := c.fresh()
		b.cell(sable.Python, "x = 1").ok()
		r := b.interrupted(sable.Python, "import signal; signal.signal(2, signal.SIG_IGN); print('in')\nwhile True: pass")
		c.equal("state_lost", r.StateLost, true)
		c.contains("the hint", r.Hint, "variables")
		c.equal("state_lost in the next cell", b.cell(sable.Python, "'x' in dir()").gives("False").StateLost, false)
	},
	"interpreter_dies": func(c *check) {
		b := c.fresh()
		c.equal("state_lost", b.cell(sable.Python, "import os; os._exit(9)").ended(sable.StatusError, 9).StateLost, true)
		b.cell(sable.Python, "1+1").gives("2")
	},
	"files_survive_out_of_memory": func(c *check) {
		b := c.limited(sable.Limits{Memory: 128 << 20})
		b.cell(sable.Python, "open('kept', 'w').write('data')").ok()
		r := b.cell(sable.Python, memoryHog).ended(sable.StatusOutOfMemory, 137)
		c.equal("state_lost", r.StateLost, true)
		if !r.SandboxLost {
			b.cell(sable.Python, "open('kept').read()").gives("'data'")
		}
	},
	"top_level_await": func(c *check) {
		b := c.fresh().needs("node")
		b.cell(sable.JavaScript, "const n = await Promise.resolve(20)").ok()
		b.cell(sable.JavaScript, "n + 1").gives("21")
		b.cell(sable.JavaScript, "const n = 1; n").gives("1")
		b.cell(sable.Python, "import asyncio\nawait asyncio.sleep(0, 7)").gives("7")
	},
	"typescript": func(c *check) {
		b := c.fresh().needs("node")
		r := b.cell(sable.TypeScript, "const n: number = 20; n + 1")
		if r.Cause == sable.CauseNoTypeScript { // the image's Node is older than 22.13
			c.contains("the hint", r.raised("NoTypeScriptError").Hint, "typescript")
		} else {
			r.gives("21")
		}
	},
	"process_pool": func(c *check) {
		const source = "import multiprocessing\ndef square(n): return n * n\nwith multiprocessing.Pool(2) as pool: print(pool.map(square, [1, 2, 3]))"
		b := c.fresh()
		b.cell(sable.Python, source).prints("[1, 4, 9]\n")
		b.python(source).prints("[1, 4, 9]\n")
	},
}
