//go:build unix

package conformance

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sable/sable"
)

// preloaded prints whether the interpreter was started ahead, by a pool that imports colorsys.
const preloaded = "import sys; print('colorsys' in sys.modules)"

// pooled returns the sandbox that waits in a pool of spec, for a caller who asks for what narrow makes of it.
func (c *check) pooled(spec sable.Spec, narrow func(*sable.Spec)) *testSandbox {
	c.Helper()
	pool := c.pool(spec, sable.PoolOptions{Size: 1, Preload: []string{"colorsys"}})
	spec = c.spec(spec)
	if narrow != nil {
		narrow(&spec)
	}
	sandbox, err := sable.Open(c.Context(), pool.Backend(), spec)
	c.must(err)
	c.Cleanup(func() { c.must(sandbox.Close()) })
	return &testSandbox{sandbox, c}
}

var poolCases = group{
	"script_and_then_a_new_interpreter": func(c *check) {
		log := &recorder{}
		b := c.pooled(sable.Spec{}, func(s *sable.Spec) { s.Recorder = log })
		options := sable.Options{Stdin: strings.NewReader("in\n")}
		r := b.script(sable.Code{Source: preloaded + "; print(__name__, sys.argv[1:], input()); 1/0", Args: []string{"", "é"}, Options: options})
		c.equal("stdout", r.raised("ZeroDivisionError").Stdout, "True\n__main__ ['', 'é'] in\n")
		c.equal("frames", strings.Count(r.Stderr, `File "`), 1)
		c.equal("the first events", log.lines[:2], []string{"opened", "call"})
		b.python(preloaded).prints("False\n")
	},
	"cell_under_narrowed_limits": func(c *check) {
		b := c.pooled(sable.Spec{}, func(s *sable.Spec) { s.Limits.Output = 100 })
		b.cell(sable.Python, "x = 5\n"+preloaded).prints("True\n")
		b.cell(sable.Python, "print('x' * 1000)").hit(sable.LimitOutput)
		b.outcome(b.Run(c.Context(), sable.Code{Source: "while True: pass", Options: sable.Options{Timeout: time.Second}})).ended(sable.StatusTimeout, 124)
		b.cell(sable.Python, "x").gives("5")
	},
	"narrowed_memory_binds": func(c *check) {
		b := c.pooled(sable.Spec{}, func(s *sable.Spec) { s.Limits.Memory = 64 << 20 })
		b.python("import time; x = b'x' * (200 << 20); time.sleep(60)").ended(sable.StatusOutOfMemory, 137)
	},
	"other_variables_get_a_new_interpreter": func(c *check) {
		b := c.pooled(sable.Spec{}, func(s *sable.Spec) { s.Env = map[string]string{"PYTHONOPTIMIZE": "1"} })
		b.python(preloaded + "; assert False").prints("False\n")
	},
	"gives_the_answer_of_a_cold_run": func(c *check) {
		const source = `import os, sys, colorsys
open("json.py", "w").write("print('mine')")
import json
def depth(n):
    try: return depth(n + 1)
    except RecursionError: return n
print(list(set("abcdefghij")), depth(0), sorted(name for name in sys.modules if not name.startswith("sable_")))`
		cold, err := sable.Run(c.Context(), c.target.Backend, c.spec(sable.Spec{}), sable.Code{Source: source})
		c.must(err)
		c.contains("the cold run's stdout", cold.Stdout, "mine\n")
		c.pooled(sable.Spec{}, nil).python(source).prints(cold.Stdout)
	},
	"a_file_shadows_a_preloaded_module": func(c *check) {
		b := c.pooled(sable.Spec{}, nil)
		c.must(b.WriteFile(c.Context(), "colorsys.py", []byte("print('mine')")))
		b.python("import colorsys").prints("mine\n")
	},
	"what_came_to_a_mount_meanwhile_is_hidden": func(c *check) {
		dir := c.folder(nil)
		b := c.pooled(sable.Spec{Workspace: dir}, func(*sable.Spec) {
			c.must(os.WriteFile(filepath.Join(dir, ".env"), []byte("secret"), 0o644))
		})
		b.python("open('.env')").raised("FileNotFoundError")
	},
	"exit_finishes_all_that_python_would": func(c *check) {
		b := c.pooled(sable.Spec{}, nil)
		r := b.python(preloaded + `
import atexit, threading, time
class Last:
    def __del__(self): print("finalised")
last, unclosed = Last(), open("unclosed", "w")
unclosed.write("kept")
atexit.register(print, "atexit")
threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
sys.exit(7)`)
		c.equal("stdout", r.ended(sable.StatusError, 7).Stdout, "True\nthread\natexit\nfinalised\n")
		b.exec("cat", "unclosed").prints("kept")
	},
	"exit_lets_c_code_finish": func(c *check) {
		b := c.pooled(sable.Spec{}, nil)
		b.python(preloaded + "; import sqlite3; db = sqlite3.connect('d.db'); db.executescript('pragma journal_mode=wal; create table t(a)')").
			prints("True\n").changed("created /workspace/d.db")
	},
	"nothing_is_preloaded_from_a_writable_mount": func(c *check) {
		spec := sable.Spec{Workspace: c.folder(map[string]string{"planted.py": ""}), Env: map[string]string{"PYTHONPATH": "."}}
		_, err := sable.NewPool(c.Context(), c.target.Backend, c.spec(spec), sable.PoolOptions{Preload: []string{"planted"}})
		if !errors.Is(err, sable.ErrInvalid) || !strings.Contains(err.Error(), "writable mount /workspace") {
			c.Errorf("got %v", err)
		}
	},
	"missing_module_is_an_error": func(c *check) {
		_, err := sable.NewPool(c.Context(), c.target.Backend, c.spec(sable.Spec{}), sable.PoolOptions{Size: 1, Preload: []string{"no_such_module"}})
		if !errors.Is(err, sable.ErrInvalid) || !strings.Contains(err.Error(), "No module named 'no_such_module'") {
			c.Errorf("got %v", err)
		}
	},
}
