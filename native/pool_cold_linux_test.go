package native_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

// A program is run cold and from a pool, and must give the same.
type program struct {
	source string
	files  map[string]string // written before it runs
	env    map[string]string // of its call
	dir    string
	cell   bool
	// warm says that the pool must serve it from the Python that waits, or the comparison would prove nothing.
	warm bool
}

// answer is all of a result that does not depend on time.
type answer struct {
	Status         sable.Status
	ExitCode       int
	Stdout, Stderr string
	Results, Files string
}

// noteWarmth is a last line that notes, where no result shows it, whether its Python was started ahead.
const noteWarmth = "with open('/proc/self/cmdline') as _r, open('/dev/shm/warm', 'w') as _w: print(_r.read().count('ahead'), file=_w)"

func (p program) run(t *testing.T, backend sable.Backend, spec sable.Spec) (got answer, warm bool) {
	t.Helper()
	box, err := sable.Open(t.Context(), backend, spec)
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	for name, content := range p.files {
		if err := box.WriteFile(t.Context(), name, []byte(content)); err != nil {
			t.Fatal(err)
		}
	}
	run, source := box.RunScript, p.source
	if p.cell {
		run = box.Run
	}
	if p.warm {
		source += "\n" + noteWarmth
	}
	r, err := run(t.Context(), sable.Code{Source: source, Options: sable.Options{Env: p.env, Dir: p.dir}})
	if err != nil {
		t.Fatal(err)
	}
	got = answer{Status: r.Status, ExitCode: r.ExitCode, Stdout: r.Stdout, Stderr: r.Stderr, Results: fmt.Sprint(r.Results)}
	for _, file := range r.Files {
		got.Files += fmt.Sprintln(file.Change, file.Path, file.SHA256)
	}
	mark, _ := box.ReadFile(t.Context(), "/dev/shm/warm") // there is none unless p.warm
	return got, string(mark) == "1\n"
}

// trial is a spec with a module named early, and a way to pool it.
type trial struct {
	*testing.T
	dir      string // has the module, and is mounted read-only
	spec     sable.Spec
	options  sable.PoolOptions
	progress transcript
	forking  *sable.Pool
}

// transcript is a pool's progress, to which it may write at any time.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// inBothPools runs a test on a pool that may fork, and on one whose sandboxes each import for themselves.
// With no module, nothing is preloaded.
func inBothPools(t *testing.T, module string, test func(*trial)) {
	t.Parallel()
	for name, noFork := range map[string]bool{"forks": false, "standbys": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newTrial(t, module, noFork))
		})
	}
}

func newTrial(t *testing.T, module string, noFork bool) *trial {
	r := &trial{T: t, dir: t.TempDir(), options: sable.PoolOptions{Size: 1, NoFork: noFork}}
	r.must(os.Chmod(r.dir, 0o755))
	r.spec = sable.Spec{
		Mounts: []sable.Mount{{Host: r.dir, Guest: "/modules"}}, Env: map[string]string{"PYTHONPATH": "/modules"},
		Limits: sable.Limits{Timeout: 4 * time.Minute},
	}
	if noFork { // which asks for random seeds, unless one is given
		r.spec.Env["PYTHONHASHSEED"] = "7"
	}
	if module != "" {
		r.write("early.py", module)
		r.options.Preload = []string{"early"}
	}
	return r
}

func (r *trial) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *trial) write(name, content string) {
	r.must(os.MkdirAll(filepath.Dir(filepath.Join(r.dir, name)), 0o755))
	r.must(os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o644))
}

// backend returns a pool whose next sandbox is sure to have its Python started. A pool that forks makes
// one on demand. Any other is new, since only its first sandbox is known to be ready.
func (r *trial) backend() sable.Backend {
	r.Helper()
	if r.forking != nil {
		return r.forking.Backend()
	}
	spec := r.spec
	spec.Progress = &r.progress
	pool, err := sable.NewPool(r.Context(), native.New(), spec, r.options)
	r.must(err)
	r.Cleanup(func() { r.must(pool.Close()) })
	if !r.options.NoFork && r.progress.String() == "" {
		r.forking = pool
	}
	return pool.Backend()
}

func (r *trial) equalsCold(programs map[string]program) {
	r.Helper()
	for name, p := range programs {
		want, _ := p.run(r.T, native.New(), r.spec)
		got, warm := p.run(r.T, r.backend(), r.spec)
		if diff := cmp.Diff(want, got); diff != "" {
			r.Errorf("%s: the pooled run differs from the cold one (-cold +pooled):\n%s", name, diff)
		}
		if p.warm && !warm {
			r.Errorf("%s: the Python that waited was not used: %+v\n%s", name, got, &r.progress)
		}
	}
}

// variety runs source twice, and returns for each word that it prints whether the two runs agree.
func (r *trial) variety(backend func() sable.Backend, source string) (words []string) {
	r.Helper()
	var runs [2][]string
	for i := range runs {
		got, _ := program{source: source}.run(r.T, backend(), r.spec)
		runs[i] = strings.Fields(got.Stdout)
		if got.Status != sable.StatusOK {
			r.Fatalf("%+v", got)
		}
	}
	for i, word := range runs[0] {
		if word != runs[1][i] {
			word = "differs"
		}
		words = append(words, word)
	}
	return words
}

// variesAsCold checks that what differs between cold runs differs between pooled ones, and that the rest is equal.
func (r *trial) variesAsCold(source string) {
	r.Helper()
	want := r.variety(func() sable.Backend { return native.New() }, source)
	if got := r.variety(r.backend, source); !cmp.Equal(want, got) {
		r.Errorf("cold runs give %q, and pooled ones %q\n%s", want, got, &r.progress)
	}
}

func (r *trial) mustHaveForked() {
	r.Helper()
	if !r.options.NoFork && r.forking == nil {
		r.Errorf("the pool does not fork: %s", &r.progress)
	}
}

func TestAPoolWithNoPreloadEqualsCold(t *testing.T) {
	testenv.Slow(t)
	const modules = "import sys; print(sorted(name for name in sys.modules if not name.startswith('sable_')))"
	const depth = "def f(n):\n try: return f(n + 1)\n except RecursionError: return n\nimport traceback; print(f(0), len(traceback.extract_stack()))"
	inBothPools(t, "", func(r *trial) {
		r.equalsCold(map[string]program{
			"order of a set":      {source: "print(hash('a'), list(set('abcdefghij')))", warm: true},
			"modules":             {source: modules + "\nimport json\n" + modules, warm: true},
			"modules of a cell":   {source: modules, cell: true, warm: true},
			"missing submodule":   {source: "import importlib; print(hasattr(importlib, 'machinery'), importlib.import_module('re').I)", warm: true},
			"module that it made": {source: "open('json.py', 'w').write('print(1)'); import json, re; print(re.I)", warm: true},
			"module beneath one":  {source: "import json", files: map[string]string{"re.py": "raise SystemExit('mine')"}},
			"path that it set":    {source: "import sys; sys.path.insert(0, 'v'); import select", files: map[string]string{"v/select.py": "print(1)"}},
			"where a module is":   {source: "import importlib.util as u; print(u.find_spec('json').origin)", warm: true},
			"depth of the stack":  {source: depth, warm: true},
			"depth in a cell":     {source: depth, cell: true, warm: true},
			"process": {warm: true, source: `import os, sys, signal, resource, threading
print(sorted(os.environ.items()), sys.argv, sys.orig_argv, sys.path, sys.flags, os.getcwd(), os.umask(0), sorted(os.listdir('/proc/self/fd')))
print([signal.getsignal(n) for n in range(1, 32)], resource.getrlimit(resource.RLIMIT_NOFILE), len(os.sched_getaffinity(0)))
print(sys.stdin, sys.stdin.seekable(), sys.stdin.read(), sys.stdout, threading.main_thread().native_id == os.getpid())`},
			"error":          {source: "def f(): raise KeyError('k')\nf()"},
			"exit with text": {source: "import sys; sys.exit('text')"},
			"weak reference": {source: "import weakref\nclass A: pass\na = A(); r = weakref.ref(a, lambda _, p=print: p('freed'))"},
		})
		r.mustHaveForked()
	})
}

func TestAPreloadEqualsAColdImport(t *testing.T) {
	testenv.Slow(t)
	const module = `import os, colorsys, signal
mode, folder = os.environ.get("MODE"), os.getcwd()
logname, proxy = os.environ.get("LOGNAME"), os.environ.get("HTTPS_PROXY")
settings = open("settings").read() if os.path.exists("settings") else None
os.makedirs("/tmp/early", exist_ok=True)
with open("/tmp/early/cache", "w") as cache: cache.write("cached")
forks = []
signal.signal(signal.SIGCHLD, lambda *_: forks.append("signal"))
os.register_at_fork(after_in_child=lambda: forks.append(1))
import logging, threading, time
`
	const show = "import early; print(early.mode, early.folder, early.logname, early.proxy, early.settings)"
	inBothPools(t, module, func(r *trial) {
		r.equalsCold(map[string]program{
			"plain":                   {source: show, warm: true},
			"cell":                    {source: show, cell: true, warm: true},
			"variable set by code":    {source: "import os; os.environ['MODE'] = 'mine'\n" + show},
			"variable set by cell":    {source: "import os; os.environ['MODE'] = 'mine'\n" + show, cell: true},
			"variable set by a file":  {source: "import mine\n" + show, files: map[string]string{"mine.py": "import os; os.environ['MODE'] = 'mine'"}},
			"variable of the call":    {source: show, env: map[string]string{"LOGNAME": "me"}},
			"other folder":            {source: show, dir: "/home/user"},
			"file that it reads":      {source: show, files: map[string]string{"settings": "mine"}},
			"file that code writes":   {source: "open('settings', 'w').write('mine')\n" + show},
			"file that it ignores":    {source: show, files: map[string]string{"data.csv": "1"}, warm: true},
			"module that code writes": {source: "open('early.py', 'w').write('print(1)'); import early"},
			"module that it needs":    {source: "import early", files: map[string]string{"colorsys.py": "print(1)"}},
			"what it left": {warm: true, source: `import early, os, signal, threading
print(open('/tmp/early/cache').read(), signal.getsignal(signal.SIGCHLD).__name__, early.forks, threading.main_thread().native_id == os.getpid())
signal.signal(signal.SIGCHLD, signal.SIG_DFL)
if not os.fork(): print(early.forks); os._exit(0)
os.wait()`},
			"start of logging": {warm: true, source: `import os, early, logging
print(logging.makeLogRecord({}).relativeCreated / 1000 < early.time.time() - os.stat(__file__).st_mtime + 0.02)`},
		})
		r.mustHaveForked()
	})
}

func TestAPreloadSeesTheLimitsAsCold(t *testing.T) {
	testenv.Slow(t)
	inBothPools(t, "import os; size = os.sysconf('SC_PHYS_PAGES'), len(os.sched_getaffinity(0))", func(r *trial) {
		r.equalsCold(map[string]program{"script": {source: "import early; print(early.size)"}})
	})
}

func TestAPreloadDisplaysAsCold(t *testing.T) {
	testenv.Slow(t)
	inBothPools(t, "from IPython.display import HTML, display\ndef show(): display(HTML('<b>'))", func(r *trial) {
		const show = "import early; early.show()"
		r.equalsCold(map[string]program{"script": {source: show, warm: true}, "cell": {source: show, cell: true, warm: true}})
		r.mustHaveForked()
	})
}

func TestImportsThatCannotBeDoneAheadEqualCold(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const startedAfterTheCall = "import os, early; print(early.start() >= os.stat(__file__).st_mtime)"
	for name, c := range map[string]struct{ module, source string }{
		"warning":  {"import warnings; warnings.warn('old')", "import early"},
		"output":   {"print('banner')", "print(1); import early"},
		"time":     {"import time; at = time.time(); start = lambda: at", startedAfterTheCall},
		"datetime": {"import datetime\ndef start(at=datetime.datetime.now()): return at.timestamp()", startedAfterTheCall},
		"thread":   {"import threading, time; threading.Thread(target=time.sleep, args=(900,), daemon=True).start()", "import _thread; print(_thread._count())"},
		"writes":   {"open('made', 'w').close()", "import early"},
	} {
		t.Run(name, func(t *testing.T) {
			inBothPools(t, c.module, func(r *trial) {
				r.equalsCold(map[string]program{name: {source: c.source}})
				if !strings.Contains(r.progress.String(), "nothing is preloaded") {
					r.Errorf("the pool said %q", &r.progress)
				}
			})
		})
	}
}

func TestGeneratorsInAForkVaryAsCold(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	testenv.PythonModules(t, "numpy")
	r := newTrial(t, `import random, ssl, tempfile, uuid, multiprocessing, numpy.random as npr
class Holder:
    own, seeded = random.Random(), random.Random(1)
hidden = (lambda rng=random.Random(): rng.random())
modern, modern_seeded, baseline, philox = npr.default_rng(), npr.default_rng(1), npr.RandomState(), npr.Generator(npr.Philox())
random.seed(2)
`, false)
	r.variesAsCold(`import early
from early import *
print(Holder.own.random(), Holder.seeded.random(), hidden(), random.random(), npr.rand(), modern.random(), modern_seeded.random())
print(baseline.rand(), philox.random(), modern.bit_generator._seed_seq.spawn(1)[0].entropy, uuid.uuid4(), ssl.RAND_bytes(8).hex())
print(tempfile.mktemp(), multiprocessing.current_process().authkey.hex())`)
	r.mustHaveForked()

	r = newTrial(t, "import random, numpy; numpy.random.seed(3)", false)
	r.variesAsCold("from early import *; print(random.random(), numpy.random.rand())")
	r.mustHaveForked()
}

// library is C code with a generator in a variable, one in malloc's memory, and an exit handler.
const library = `#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
static unsigned long fixed, *allocated = &fixed;
void seed_fixed(void) { getrandom(&fixed, 8, 0); }
void seed_allocated(void) { getrandom(allocated = calloc(1, 32), 32, 0); }
int next(void) { return (*allocated = *allocated * 6364136223846793005 + allocated[allocated != &fixed] + 1) >> 33; }
static void bye(void) { puts("bye"); }
void say_bye(void) { atexit(bye); }
`

func (r *trial) compileLibrary() {
	r.write("library.c", library)
	if out, err := exec.Command(testenv.Program(r, "gcc"), "-shared", "-fPIC", "-o", r.dir+"/library.so", r.dir+"/library.c").CombinedOutput(); err != nil {
		r.Fatalf("%v: %s", err, out)
	}
}

const loadLibrary = "import ctypes; c = ctypes.CDLL('/modules/library.so'); "

func TestWhatAForkCannotRenewVariesAsCold(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for name, module := range map[string]string{
		"token":            "import uuid; token = uuid.uuid4(); draw = lambda: token",
		"own generator":    "import os; state = [int.from_bytes(os.urandom(32), 'big')]; draw = lambda: state[0] * 48271 % 2**61",
		"shuffle":          "import random; deck = list(range(50)); random.shuffle(deck); draw = lambda: hash(tuple(deck))",
		"array":            "import array; noise = array.array('d'); noise.fromfile(open('/dev/urandom', 'rb'), 4); draw = lambda: noise.tobytes().hex()",
		"temporary folder": "import tempfile, os; folder = tempfile.mkdtemp(); draw = lambda: (folder, os.listdir(folder))",
		"process id":       "import os; pid = os.getpid(); draw = lambda: pid == os.getpid()",
		"C variable":       loadLibrary + "c.seed_fixed(); draw = c.next",
		"C memory":         loadLibrary + "c.seed_allocated(); draw = c.next",
		"C library":        loadLibrary + "import os; c.srand(int.from_bytes(os.urandom(16)[:3], 'big')); draw = c.rand",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newTrial(t, module, false)
			if strings.HasPrefix(module, loadLibrary) {
				r.compileLibrary()
			}
			r.variesAsCold("import early; print(early.draw())")
		})
	}
}

func TestWhatPythonsStartKeepsVariesAsCold(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	r := newTrial(t, "", false)
	r.write("sitecustomize.py", "import random; own = random.Random(); random.seed(1)")
	r.variesAsCold("from sitecustomize import *; print(own.random(), random.random())")
	r.mustHaveForked()

	r = newTrial(t, "", false)
	r.write("sitecustomize.py", "import os; token = os.urandom(8).hex()")
	r.variesAsCold("from sitecustomize import *; print(token)")

	r = newTrial(t, "", false)
	r.write("sitecustomize.py", "print('banner')")
	r.equalsCold(map[string]program{"output": {source: "pass"}})

	r = newTrial(t, "", false)
	r.spec.Env["PYTHONHASHSEED"] = "random"
	r.variesAsCold("print(hash('a'))")
}

// Python's usual ending takes far longer than a small script, so the pool's speed depends on this.
func TestAPlainScriptLeavesNothingToFinalise(t *testing.T) {
	testenv.Slow(t)
	inBothPools(t, "import json", func(r *trial) {
		p := program{source: "import early, sys; print(sys._getframe(1).f_globals['expect'].__globals__['has_work_left']())"}
		if got, _ := p.run(r.T, r.backend(), r.spec); got.Stdout != "False\n" {
			r.Errorf("got %+v", got)
		}
	})
}

func TestAPreloadEndsAsCold(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for name, module := range map[string]string{
		"exit handler": loadLibrary + "c.say_bye()",
		"finaliser":    "class Last:\n def __del__(self, print=print): print('bye')\nlast = Last()",
	} {
		t.Run(name, func(t *testing.T) {
			inBothPools(t, module, func(r *trial) {
				r.compileLibrary()
				r.equalsCold(map[string]program{name: {source: "import early", warm: true}})
			})
		})
	}
}

func TestAPoolNoticesANewImage(t *testing.T) {
	t.Parallel()
	store, err := image.Default()
	if err != nil {
		t.Fatal(err)
	}
	const name = "replaced-in-a-pool:1"
	put := func(version string) {
		if _, err := store.Import(t.Context(), bytes.NewReader(imagetest.Tar("usr/version="+version)), name); err != nil {
			t.Fatal(err)
		}
	}
	put("old")
	pool, err := sable.NewPool(t.Context(), native.New(), sable.Spec{Image: name}, sable.PoolOptions{Size: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	put("new")
	box, err := sable.Open(t.Context(), pool.Backend(), sable.Spec{Image: name})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	if version, err := box.ReadFile(t.Context(), "/usr/version"); string(version) != "new" {
		t.Errorf("got %q, %v", version, err)
	}
}

func TestAPoolNoticesChangesToWhatItImported(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for name, change := range map[string][2]string{
		"module":      {"package/inner.py", "word = 'changed'"},
		"data":        {"package/data", "changed"},
		"new package": {"optional.py", ""},
	} {
		const module = "import importlib.util, package.inner\nsaw = package.inner.word, open('/modules/package/data').read(), bool(importlib.util.find_spec('optional'))"
		t.Run(name, func(t *testing.T) {
			inBothPools(t, module, func(r *trial) {
				r.write("package/inner.py", "word = 'old'")
				r.write("package/data", "old")
				pool := r.backend()
				r.write(change[0], change[1])
				p := program{source: "import early; print(early.saw)"}
				want, _ := p.run(r.T, native.New(), r.spec)
				if got, _ := p.run(r.T, pool, r.spec); got != want {
					r.Errorf("got %+v, want %+v", got, want)
				}
			})
		})
	}
}
