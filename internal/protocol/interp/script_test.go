//go:build linux

package interp

import (
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// sameAsBare runs a script with and without the driver, and returns the former.
func (r *rig) sameAsBare(name, code, errorName string) *outcome {
	r.Helper()
	r.write(r.work, name, code)
	args := []string{"a b", "--help", ""}
	want := r.run(append([]string{name}, args...))
	got := r.run(Script(r.language, r.lib, name, true, args))
	if got.status != want.status || got.stdout != want.stdout || got.stderr != want.stderr {
		r.Errorf("got %s\n%s\n%s\nthe bare interpreter gave %s\n%s\n%s",
			got.status, got.stdout, got.stderr, want.status, want.stdout, want.stderr)
	}
	if got.errorName() != errorName {
		r.Errorf("reported %+v, want %q", got.Error, errorName)
	}
	return got
}

func TestPythonScriptIsAsBare(t *testing.T) {
	testenv.Slow(t)
	pool := "import multiprocessing as m\nclass P: n = 2\ndef f(p): return p.n\nif __name__ == '__main__':\n" +
		"  with m.get_context('METHOD').Pool(1) as p: print(p.map(f, [P()]))"
	for name, c := range map[string]struct{ code, error string }{
		"identity":     {"import sys\nprint(__name__, __file__, __spec__, sys.argv, sys.path, sorted(globals()), input())", ""},
		"loader":       {"print(type(__loader__), __loader__.path, __builtins__)", ""},
		"annotations":  {"def f(x: int): pass\ny: str = ''\nprint(f.__annotations__)", ""},
		"docstring":    {"'doc'\nprint(__doc__)\n5", ""},
		"empty":        {"", ""},
		"error":        {"print('step 1')\ndef f(): 1/0\nf()", "ZeroDivisionError"},
		"chain":        {"try: {}['k']\nexcept KeyError as e: raise ValueError('\"é\\x00\\udc80') from e", "ValueError"},
		"suggestion":   {"value = 1\nvalu", "NameError"},
		"broken str":   {"class E(Exception):\n  def __str__(self): 1/0\nraise E", "E"},
		"syntax":       {"print(1)\nx = (1 2)\n", "SyntaxError"},
		"unclosed":     {"print('a'\n", "SyntaxError"},
		"late syntax":  {"print(1)\nawait x", "SyntaxError"},
		"cut short":    {"x = '\\d'\nif 1:\n", "IndentationError"},
		"not utf-8":    {"print('\xe9')", "SyntaxError"},
		"cp1252":       {"# coding: cp1252\nprint('\x80')", ""},
		"untouched":    {"import sys, warnings\nprint(sys.gettrace(), warnings.filters, sys.exc_info())", ""},
		"indentation":  {"if 1:\nprint(1)\n", "IndentationError"},
		"warning":      {"import warnings\nwarnings.warn('old', DeprecationWarning)\n1 is 1", ""},
		"exit":         {"import sys; sys.exit(7)", ""},
		"exit text":    {"exit('why')", ""},
		"interrupt":    {"raise KeyboardInterrupt", "KeyboardInterrupt"},
		"atexit":       {"import atexit; atexit.register(print, 'bye'); 1/0", "ZeroDivisionError"},
		"thread":       {"import threading; threading.Timer(.05, print, ['late']).start()", ""},
		"finaliser":    {"import os\nclass A:\n  def __del__(self): print(os.sep)\na = A()", ""},
		"unclosed out": {"f = open(1, 'w', closefd=False); _ = f.write('kept')", ""},
		"bom and crlf": {"\ufeffprint('''é\r\n''')\r\n1/0\r\n", "ZeroDivisionError"},
		"latin-1":      {"# coding: latin-1\nprint('\xe9'); 1/0", "ZeroDivisionError"},
		"large":        {"print(len('" + strings.Repeat("x", 1<<20) + "'))", ""},
		"long sum":     {"print(" + strings.Repeat("1+", 1500) + "1)", ""},
		"fork pool":    {strings.Replace(pool, "METHOD", "fork", 1), ""},
		"spawn pool":   {strings.Replace(pool, "METHOD", "spawn", 1), ""},
		"forked child": {"import os\nif os.fork(): os.wait()\nelse: 1/0", ""},
		"hook":         {"import sys, traceback\nsys.excepthook = lambda *e: traceback.print_tb(e[2])\n1/0", "ZeroDivisionError"},
		"broken hook":  {"import sys\nsys.excepthook = lambda *e: [][0]\n1/0", "ZeroDivisionError"},
		"socket reused": {"import os, atexit\nos.closerange(3, 2000)\nf = open('f', 'w')\n" +
			"atexit.register(lambda: print(os.path.getsize('f')))\n1/0", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "python")
			if got := r.sameAsBare("main.py", c.code, c.error); len(got.Results) > 0 {
				t.Errorf("results that nobody asked for: %s", got.Results[0].Data)
			}
			r.env = append(r.env, "SABLE_RESULTS=1")
			r.sameAsBare("main.py", c.code, c.error)
		})
	}
}

func TestNodeScriptIsAsBare(t *testing.T) {
	testenv.Slow(t)
	for name, c := range map[string]struct{ code, error string }{
		"identity.js": {"console.log(process.argv, process.execArgv, require.main === module, require('fs').readFileSync(0))", ""},
		"error.js":    {"console.log(1); null.x", "TypeError"},
		"syntax.js":   {"let let", "SyntaxError"},
		"missing.js":  {"require('./none')", "Error"},
		"reject.js":   {"Promise.reject(new RangeError('r'))", "RangeError"},
		"string.js":   {"throw 'text'", "Error"},
		"handled.js":  {"process.on('uncaughtException', () => console.log('caught')); null.x", ""},
		"exit.js":     {"process.exitCode = 7", ""},
		"await.mjs":   {"import os from 'os'; console.log(await os.EOL); null.x", "TypeError"},
		"fork.js":     {"if (process.send) process.send('hi'); else require('child_process').fork(__filename).on('message', (m) => console.log(m))", ""},
		"worker.js":   {"const w = require('worker_threads'); if (w.isMainThread) new w.Worker(__filename).on('error', (e) => console.log(e.name)); else null.x", ""},
	} {
		t.Run(name, func(t *testing.T) { newRig(t, "javascript").sameAsBare(name, c.code, c.error) })
	}
}

func TestBashScriptIsAsBare(t *testing.T) {
	newRig(t, "bash").sameAsBare("main.sh", `printf '[%s]' "$0" "$@"; exit 3`, "")
}

func TestScriptChildrenLackTheSocket(t *testing.T) {
	const probe = "test -S /dev/fd/3 || echo closed"
	for language, code := range map[string]string{
		"python":     "import os; os.system('" + probe + "')",
		"javascript": "require('child_process').execSync('" + probe + "', {stdio: 'inherit'})",
	} {
		t.Run(language, func(t *testing.T) {
			if got := newRig(t, language).copied("main", code); got.stdout != "closed\n" {
				t.Errorf("%+v", got)
			}
		})
	}
}

func (r *rig) copied(name, code string) *outcome {
	return r.run(Script(r.language, r.lib, r.write(r.TempDir(), name, code), false, nil))
}

func TestCopiedScriptImportsFromWorkingDirectory(t *testing.T) {
	for _, c := range []struct{ language, name, code string }{
		{"python", "main.py", "import near, pkg; print(near.n + pkg.n)"},
		{"javascript", "main.js", "console.log(require('./near').n + require('pkg').n)"},
		{"javascript", "main.mjs", "import {n} from './near.js'; import pkg from 'pkg'; console.log(n + pkg.n)"},
		{"javascript", "dynamic.js", "import('./near.js').then((m) => console.log(m.n + 2))"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, c.language)
			r.write(r.work, "near.py", "n = 1")
			r.write(r.work, "pkg/__init__.py", "n = 2")
			r.write(r.work, "near.js", "exports.n = 1")
			r.write(r.work, "node_modules/pkg/index.js", "exports.n = 2")
			if got := r.copied(c.name, c.code); got.stdout != "3\n" || got.stderr != "" {
				t.Errorf("%+v", got)
			}
		})
	}
}

func TestScriptResults(t *testing.T) {
	r := newRig(t, "python")
	const code = "import os\ndisplay('shown')\nos.environ.get('SABLE_RESULTS', 4)"
	if got := r.copied("main.py", code); got.stdout != "shown\n" || len(got.Results) != 0 {
		t.Errorf("without results: %+v", got)
	}
	r.env = append(r.env, "SABLE_RESULTS=1")
	if got := r.copied("main.py", code); got.stdout != "" || len(got.Results) != 2 || got.main() != "4" {
		t.Errorf("with results: %+v", got)
	}
	for _, name := range []string{"json.py", "binascii.py", "__future__.py", "traceback.py"} {
		r.write(r.work, name, "raise SystemExit('shadowed')")
	}
	got := r.copied("main.py", "display({'application/json': [1]}, raw=True)\n1/0")
	if len(got.Results) != 1 || text(got.Results[0], "application/json") != "[1]" || got.Error == nil || got.Error.Traceback != got.stderr {
		t.Errorf("with standard modules shadowed: %+v", got)
	}
}
