//go:build linux

package interp

import (
	"archive/zip"
	"bytes"
	"encoding/base64"
	"image/png"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/testing/testenv"
)

func TestPythonCells(t *testing.T) {
	newSession(t, "python").check([]step{
		{code: "x = 20\ndef f(n):\n    return 1 / n"},
		{code: "x + 1", main: "21"},
		{code: "_ + 1", main: "22"},
		{code: "'é'; x; # quiet"},
		{code: "__name__, sorted(k for k in globals() if k[0] != '_')", main: "('__main__', ['f', 'x'])"},
		{code: "print('step 1'); f(0)", stdout: "step 1\n", error: "ZeroDivisionError", traceback: "line 3, in f\n    return 1 / n"},
		{code: "print(1)\nx = (1 2)", error: "SyntaxError", traceback: "x = (1 2)"},
		{code: "return 5", error: "SyntaxError", traceback: "return 5"},
		{code: "def r(): r()\nr()", error: "RecursionError"},
		{code: "import inspect; inspect.getsource(f)", main: "~return 1 / n"},
		{code: "\ufeffa = 1\r\na", main: "1"},
		{code: "  a = 2\n  a", main: "2"},
		{code: "def g(a: int): pass\ng.__annotations__", main: "{'a': <class 'int'>}"},
		{code: "from __future__ import annotations"},
		{code: "def g(a: Later): pass"},
		{code: "exit(3)", status: "done 3"},
		{code: "raise SystemExit('why')", stderr: "why\n", status: "done 1"},
		{code: "input()", error: "EOFError"},
		{code: "import os, sys; sys.stdout.close()"},
		{code: "print('a', end='')", stdout: "a"},
		{code: "os.system('test -S /dev/fd/3 || echo closed; exit 2')", stdout: "closed\n", main: "512"},
		{code: "import ctypes; c = ctypes.CDLL(None); buffer = ctypes.create_string_buffer(999)\n" +
			"c.setvbuf(ctypes.c_void_p.in_dll(c, 'stdout'), buffer, 0, 999); c.printf(b'from C');", stdout: "from C"},
		{code: "import asyncio\nn = await asyncio.sleep(0, 20)\ntask = asyncio.create_task(asyncio.sleep(.01, 1))"},
		{code: "asyncio.run(asyncio.sleep(0, 5))", main: "5"},
		{code: "n + await task", main: "21"},
		{code: "await asyncio.sleep(0)\nf(0)", error: "ZeroDivisionError", traceback: "last):\n  File \"<cell"},
		{code: "import multiprocessing\nwith multiprocessing.Pool(2) as p: v = p.map(f, [1, 2])\nv", main: "[1.0, 0.5]"},
		{code: "pid = os.fork()\nif pid: os.waitpid(pid, 0)\npid > 0", main: "True"},
		{code: "import late", error: "ModuleNotFoundError"},
		{code: "with open('late.py', 'w') as o: o.write('n = 7')"},
		{code: "import late; late.n", main: "7"},
		{code: "os.closerange(3, 100); o = open('mine', 'w'); o.fileno()", main: "3"},
		{code: "os.path.getsize('mine')", main: "0"},
		{code: "os._exit(9)", status: "lost"},
	}...)
}

func TestPythonInterrupts(t *testing.T) {
	s := newSession(t, "python")
	s.check(step{code: "import asyncio, os, signal, subprocess, threading, time\nx = 1\n" +
		"async def spin():\n  await asyncio.sleep(0); print('go')\n  while True: pass\n" +
		"class Endless:\n  def __repr__(self):\n    print('go')\n    while True: pass"})
	for _, code := range []string{
		"print('go')\nwhile True: pass",
		"print('go'); time.sleep(500)",
		"print('go'); threading.Event().wait()",
		"os.system('echo go; sleep 500')",
		"subprocess.run('echo go; exec sleep 500', shell=True)",
		"!echo go; sleep 500",
		"print('go'); await asyncio.sleep(500)",
		"await spin()",
		"await asyncio.gather(spin(), asyncio.sleep(500))",
		"asyncio.run(spin())",
		"Endless()",
	} {
		s.check(step{code: code, stdout: "~go\n", stderr: "~", error: "KeyboardInterrupt", status: "done 130"},
			step{code: "await asyncio.sleep(0.001)\nx, len(asyncio.all_tasks(asyncio.get_event_loop()))", main: "(1, 0)", stderr: "~"})
	}
	// A cell's own handler holds in later cells, but not between them.
	s.check(step{code: "signal.signal(signal.SIGINT, lambda *_: exit(5));"})
	s.interrupt()
	s.check(step{code: "print('go'); time.sleep(500)", stdout: "go\n", status: "done 5"})
}

func TestPythonTasksRunBetweenCells(t *testing.T) {
	s := newSession(t, "python")
	// printed waits, with no cell running, for a text on a pipe.
	printed := func(fd int, want string) string {
		t.Helper()
		var got string
		for deadline := time.Now().Add(patience); !strings.Contains(got, want); time.Sleep(time.Millisecond) {
			drain(fd, &got)
			if time.Now().After(deadline) {
				t.Fatalf("got %q between cells, want %q", got, want)
			}
		}
		return got
	}
	s.check(step{code: "import sys; 'asyncio' in sys.modules", main: "False"},
		step{code: "import asyncio, os, time\nasync def after(file, work):\n" +
			"  while not os.path.exists(file): await asyncio.sleep(.001)\n  print(file); work()\n" +
			"async def catch():\n  try: await asyncio.create_task(after('caught', lambda: [][0]))\n  except IndexError: print('handled')"},
		step{code: "fails = asyncio.create_task(after('fail', lambda: 1 / 0))"},
		step{code: "exits = asyncio.create_task(after('exit', sys.exit)); catches = asyncio.create_task(catch())\n" +
			"blocks = asyncio.create_task(after('block', lambda: time.sleep(500))); await asyncio.sleep(0)"})
	s.interrupt() // between cells, it ends nothing
	s.write(s.work, "caught", "")
	printed(s.stdout, "handled\n")
	s.write(s.work, "fail", "")
	if got := printed(s.stderr, "ZeroDivisionError: division by zero\n"); strings.Contains(got, "IndexError") {
		t.Errorf("an error that was handled is reported: %s", got)
	}
	s.write(s.work, "exit", "")
	printed(s.stderr, "SystemExit\n")
	s.check(step{code: "await fails", stdout: "fail\nexit\n", error: "ZeroDivisionError"})

	s.write(s.work, "block", "")
	printed(s.stdout, "block\n")
	_, err := s.socket.Write(CellWith("ran = True", nil))
	s.must(err)
	for poll := []unix.PollFd{{Fd: int32(s.socket.Fd()), Events: unix.POLLIN}}; poll[0].Revents == 0; {
		s.interrupt()
		_, _ = unix.Poll(poll, 100) // a failure is one more turn
	}
	s.expect("begin\n")
	if got := s.end(); got.status != "done 130" {
		t.Errorf("the cell behind a task that blocks: %s, %v", got.status, got.Error)
	}
	s.check(step{code: "'ran' in dir(), blocks.done()", main: "(False, True)", stderr: "~"})
	s.socket.Close()
	s.must(s.cmd.Wait())
}

func TestPythonMagics(t *testing.T) {
	newSession(t, "python").check([]step{
		{code: "%matplotlib inline\n%config X.y = 1\nname = 'n'\n!echo {name} $name '$name' ${{HOME:0:1}}", stdout: "n n $name /\n"},
		{code: "!echo a b | awk '{print $2}' # it's\n!false\n_exit_code", stdout: "b\n", main: "1"},
		{code: "for i in range(2):\n    !echo {i} \\\n  x\n1/0", stdout: "0 x\n1 x\n", error: "ZeroDivisionError", traceback: "line 4"},
		{code: "out = !printf 'a\\nb'\nout, out.s", main: "(['a', 'b'], 'a b')"},
		{code: "s = '''\n!ls\n%pwd''' # '''\n!true\nn = (7\n%4\n!=0)\nm = 7 \\\n%4\ns, n, m", main: `('\n!ls\n%pwd', True, 3)`},
		{code: "!true\nx = (1 2)", error: "SyntaxError", traceback: "line 2"},
		{code: "%nothing", error: "UsageError", traceback: "%pip"},
		{code: "%%nothing\nx", error: "UsageError", traceback: "%%bash"},
		{code: "1\n%%time", error: "UsageError", traceback: "first line"},
		{code: "%%bash\necho \"it's\"\nexit 3", stdout: "it's\n", error: "UsageError", traceback: "status 3"},
		{code: "%%time\nt = 2\nt", stdout: "~Wall time", main: "2"},
		{code: "%time t + 1", stdout: "~Wall time", main: "3"},
		{code: "%timeit -n 2 -r1 t + 1", stdout: "~2 loops"},
		{code: "%%capture got\n!echo hidden"},
		{code: "got.stdout", main: `'hidden\n'`},
		{code: "%mkdir d\n%cd d\n%env A=b c\n!echo $A", stdout: "~/d\nb c\n"},
		{code: "%%writefile m.py\nimport sys\nw = sys.argv[1]", stdout: "Writing m.py\n"},
		{code: "%run m.py arg\nw", main: "'arg'"},
		{code: "%reset -f\nw", error: "NameError"},
	}...)
}

func (r *rig) wheel(name string) {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	info := name + "-1.dist-info/"
	for file, content := range map[string]string{
		name + ".py":      "n = 7",
		info + "METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1\n",
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "RECORD":   "",
	} {
		w, err := archive.Create(file)
		r.must(err)
		_, err = w.Write([]byte(content))
		r.must(err)
	}
	r.must(archive.Close())
	r.write(r.work, name+"-1-py3-none-any.whl", data.String())
}

func TestPythonInstalls(t *testing.T) {
	testenv.Slow(t)
	needModules(t, "pip")
	for name, install := range map[string]string{
		"magic":      "%pip install -q --find-links . tiny>=1",
		"subprocess": "import subprocess, sys; subprocess.run([sys.executable, '-m', 'pip', 'install', '-qf.', 'tiny'])",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t, "python")
			s.wheel("tiny")
			s.check(step{code: "import tiny", error: "ModuleNotFoundError"},
				step{code: install + "\nimport os, tiny; tiny.n, os.listdir()", main: "(7, ['tiny-1-py3-none-any.whl'])", stderr: "~"})
		})
	}
}

// formats lists each result's MIME types, after checking that its PNG decodes.
func formats(t *testing.T, o *outcome) string {
	t.Helper()
	var all []string
	for _, result := range o.Results {
		all = append(all, strings.Join(slices.Sorted(maps.Keys(result.Data)), "+"))
		if result.Data["image/png"] != nil {
			if _, err := png.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text(result, "image/png")))); err != nil {
				t.Error(err)
			}
		}
	}
	if o.Error != nil {
		all = append(all, o.Error.Name)
	}
	return strings.Join(all, " ") + o.stderr
}

func (s *session) checkFormats(cases [][2]string) {
	s.Helper()
	for _, c := range cases {
		if got := formats(s.T, s.cell(c[0])); got != c[1] {
			s.Errorf("cell %q gave %q, want %q", c[0], got, c[1])
		}
	}
}

func TestPythonValues(t *testing.T) {
	testenv.Slow(t)
	s := newSession(t, "python")
	s.checkFormats([][2]string{
		{"class A:\n  def _repr_html_(self): 1/0\n  def _repr_latex_(self): return 'x', {}\n" +
			"  def _repr_json_(self): return float('nan')\n  def _repr_svg_(self): return 5\nA()", "text/latex+text/plain"},
		{"A", "text/plain"},
		{"class B:\n  def _repr_mimebundle_(self, include, exclude): return {'a/b+json': {'k': 1}, 5: 5}\nB()", "a/b+json+text/plain"},
		{"class C:\n  def __getattr__(self, name): return lambda: 'x'\ndisplay(C(), 1)", "text/plain text/plain"},
		{"from IPython.display import display, HTML, Markdown\ndisplay(HTML('<b>'))\nMarkdown('*')", "text/html+text/plain text/markdown+text/plain"},
	})
	s.check([]step{
		{code: "a = [(1,), {2: {3}}, set(), b'', '\\n']; a.append(a); a", main: `[(1,), {2: {3}}, set(), b'', '\n', [...]]`},
		{code: "class D:\n  def __repr__(self): raise ValueError('no')\nD()", main: "~repr() raised ValueError: no"},
	}...)
	for _, code := range []string{"'x' * 2 * 10**7", "[[0] * 10**6] * 10**6", "HTML('x' * 2 * 10**7)"} {
		if got := s.cell(code); !got.Truncated || got.main() == "" || len(got.main()) > maxLine || len(got.Results[0].Data) != 1 {
			t.Errorf("%s: truncated %v, %d bytes", code, got.Truncated, len(got.main()))
		}
	}
}

func TestPythonLibraries(t *testing.T) {
	testenv.Slow(t)
	needModules(t, "pandas", "matplotlib", "PIL")
	const picture = "image/png+text/plain"
	const two = "import matplotlib.pyplot as plt\nplt.plot([1]); plt.figure(); plt.plot([2]); plt.show(); plt.close('all')\n"
	s := newSession(t, "python")
	s.checkFormats([][2]string{
		{"import json, ssl, sqlite3, numpy, pandas, matplotlib; from IPython.display import Image as Shown", ""},
		{"pandas.DataFrame({'d': pandas.date_range('2020', periods=2)})", "text/html+text/plain"},
		{"matplotlib.use('Agg')\n" + two, picture + " " + picture},
		{"1", "text/plain"},
		{"plt.plot([1]); plt.savefig('a.png')", picture},
		{"figure, _ = plt.subplots(); figure", picture},
		{"plt.plot([1]); 1/0", picture + " ZeroDivisionError"},
		{"Shown('a.png')", picture},
		{"from PIL import Image; i = Image.new('CMYK', (4, 4)); i.show(); i", picture + " " + picture},
	})
	s.check(step{code: "pandas.DataFrame({f'a_long_name_{n}': [n] for n in range(12)})", main: "~a_long_name_6"})
	s.check(step{code: `plt.title('$\\nothing$');`, stderr: "~could not be drawn"}, step{code: "plt.get_fignums()", main: "[]"})

	s.env = append(s.env, "SABLE_RESULTS=1")
	if got := formats(t, s.copied("main.py", two+"plt.plot([3]);")); got != picture+" "+picture+" "+picture {
		t.Errorf("a script gave %q", got)
	}
}

func TestPythonServesAfterFork(t *testing.T) {
	r := newRig(t, "python")
	const parent = "import os, sys; sys.path.insert(0, sys.argv[1]); import multiprocessing, sable_cell\n" +
		"if os.fork(): os.close(3); os.wait()\nelse: sable_cell.serve()"
	r.start([]string{"-c", parent, r.lib}).check(step{code: "'os' in globals()", main: "False"}, step{code: "!echo hi", stdout: "hi\n"})
}
