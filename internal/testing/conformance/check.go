//go:build unix

package conformance

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/testing/testenv"
)

// patience is for what takes a moment on real hardware and far longer under emulation.
const patience = 4 * time.Minute

// check is the state of one running case.
type check struct {
	*testing.T
	target Target
	can    backend.Capabilities
	spares *spares
}

// declared leaves the case out for a back end that does not claim the capability.
func (c *check) declared(has bool, capability string) {
	c.Helper()
	if !has {
		c.Skipf("the back end does not declare %s", capability)
	}
}

// testSandbox is a sandbox whose methods end the case on an error.
type testSandbox struct {
	*sable.Sandbox
	c *check
}

func (c *check) spec(spec sable.Spec) sable.Spec {
	spec.Image = cmp.Or(spec.Image, c.target.Image)
	if c.target.Root && !spec.WritableRoot {
		spec.WritableRoot, spec.User = true, "root"
	}
	spec.Limits.Timeout = cmp.Or(spec.Limits.Timeout, patience)
	return spec
}

// backend is where the target's sandboxes of spec come from.
func (c *check) backend(spec sable.Spec) sable.Backend {
	c.Helper()
	if c.target.Pool == nil {
		return c.target.Backend
	}
	return c.pool(spec, *c.target.Pool).Backend()
}

func (c *check) pool(spec sable.Spec, options sable.PoolOptions) *sable.Pool {
	c.Helper()
	pool, err := sable.NewPool(c.Context(), c.target.Backend, c.spec(spec), options)
	c.must(err)
	c.Cleanup(func() { c.must(pool.Close()) })
	return pool
}

func (c *check) open(spec sable.Spec) *testSandbox {
	c.Helper()
	sandbox, err := sable.Open(c.Context(), c.backend(spec), c.spec(spec))
	c.must(err)
	c.Cleanup(func() { c.must(sandbox.Close()) })
	return &testSandbox{sandbox, c}
}

func (c *check) fresh() *testSandbox {
	c.Helper()
	return c.open(sable.Spec{})
}

func (c *check) limited(limits sable.Limits) *testSandbox {
	c.Helper()
	return c.open(sable.Spec{Limits: limits})
}

func (c *check) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *check) equal(what string, got, want any) {
	c.Helper()
	if !reflect.DeepEqual(got, want) {
		c.Errorf("%s: got %.2000q, want %.2000q", what, show(got), show(want))
	}
}

func show(v any) string {
	if s, ok := v.(string); ok {
		return s
	}
	text, _ := json.Marshal(v)
	return string(text)
}

func (c *check) contains(what, got, want string) {
	c.Helper()
	if !strings.Contains(got, want) {
		c.Errorf("%s: %.2000q lacks %q", what, got, want)
	}
}

// eventually waits for a condition that must come about.
func (c *check) eventually(what string, done func() bool) {
	c.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > patience {
			c.Fatalf("gave up waiting until %s", what)
		}
	}
}

// folder makes a host folder. A name that ends in a slash is an empty folder.
func (c *check) folder(files map[string]string) string {
	c.Helper()
	dir, err := filepath.EvalSymlinks(c.TempDir())
	c.must(err)
	for name, content := range files {
		file := filepath.Join(dir, name)
		if strings.HasSuffix(name, "/") {
			c.must(os.MkdirAll(file, 0o755))
			continue
		}
		c.must(os.MkdirAll(filepath.Dir(file), 0o755))
		c.must(os.WriteFile(file, []byte(content), 0o644))
	}
	return dir
}

func (c *check) hostFile(parts ...string) string {
	c.Helper()
	data, err := os.ReadFile(filepath.Join(parts...))
	c.must(err)
	return string(data)
}

// outcome is a result to make assertions on.
type outcome struct {
	*sable.Result
	c *check
}

func (b *testSandbox) outcome(result *sable.Result, err error) outcome {
	b.c.Helper()
	b.c.must(err)
	return outcome{result, b.c}
}

func (b *testSandbox) script(code sable.Code) outcome {
	b.c.Helper()
	return b.outcome(b.RunScript(b.c.Context(), code))
}

func (b *testSandbox) python(source string, args ...string) outcome {
	b.c.Helper()
	return b.script(sable.Code{Source: source, Args: args})
}

func (b *testSandbox) bash(source string, args ...string) outcome {
	b.c.Helper()
	return b.script(sable.Code{Source: source, Language: sable.Bash, Args: args})
}

func (b *testSandbox) exec(argv ...string) outcome {
	b.c.Helper()
	return b.outcome(b.Exec(b.c.Context(), sable.Command{Argv: argv}))
}

func (b *testSandbox) cell(language sable.Language, source string) outcome {
	b.c.Helper()
	return b.outcome(b.RunCell(b.c.Context(), sable.Code{Source: source, Language: language}))
}

// background starts a shell line, and returns once it has printed "ready".
func (b *testSandbox) background(line string) *sable.Process {
	b.c.Helper()
	p, err := b.Start(b.c.Context(), sable.Command{Argv: []string{"bash", "-c", line}})
	b.c.must(err)
	b.await(p, "ready")
	return p
}

// await reads a background command's stdout until it holds want.
func (b *testSandbox) await(p *sable.Process, want string) {
	b.c.Helper()
	seen := ""
	b.c.eventually("the command prints "+want, func() bool {
		stdout, stderr := p.Output()
		seen += string(stdout)
		if len(stderr) > 0 {
			b.c.Logf("stderr: %s", stderr)
		}
		return strings.Contains(seen, want)
	})
}

// needs states what the case needs from the image.
func (b *testSandbox) needs(programs ...string) *testSandbox {
	b.c.Helper()
	for _, program := range programs {
		testenv.That(b.c, b.bash(`command -v "$1"`, program).ExitCode == 0, program+" in the sandbox's image")
	}
	return b
}

func (b *testSandbox) needsModules(modules ...string) *testSandbox {
	b.c.Helper()
	found := b.python("import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))", modules...)
	testenv.That(b.c, found.ExitCode == 0, "the Python modules "+strings.Join(modules, ", ")+" in the sandbox's image")
	return b
}

func (b *testSandbox) onGVisor() bool { return b.Isolation().Level == sable.LevelUserKernel }

// scaled is a size or a count: full, or small under isolation where processes and
// bytes cost many times more. SABLE_TEST_WHOLE=1 makes it full everywhere.
func (b *testSandbox) scaled(full, small int) int {
	if level := b.Isolation().Level; whole() || level == sable.LevelProcess || level == sable.LevelContainer && !b.c.target.Slow {
		return full
	}
	return small
}

// weakened reports whether the sandbox says that a guard is.
func (b *testSandbox) weakened(guard string) bool {
	return slices.ContainsFunc(b.Isolation().Weakened, func(w sable.Weakness) bool { return w.Guard == guard })
}

func (o outcome) ended(status sable.Status, code int) outcome {
	o.c.Helper()
	if o.Status != status || o.ExitCode != code {
		o.c.Fatalf("want %s with exit code %d, got %.3000s, with the hint %q", status, code, show(o.Result), o.Hint)
	}
	return o
}

func (o outcome) ok() outcome {
	o.c.Helper()
	return o.ended(sable.StatusOK, 0)
}

func (o outcome) prints(want string) outcome {
	o.c.Helper()
	o.c.equal("stdout", o.ok().Stdout, want)
	return o
}

func (o outcome) hit(limit sable.Limit) outcome {
	o.c.Helper()
	if !slices.Contains(o.LimitsHit, limit) || o.Hint == "" {
		o.c.Errorf("want the %s limit and a hint, got %.3000s", limit, show(o.Result))
	}
	return o
}

// changed compares the result's files, each written "change path".
func (o outcome) changed(want ...string) outcome {
	o.c.Helper()
	var got []string
	for _, f := range o.Files {
		got = append(got, strings.TrimSpace(f.Change+" "+f.Path+" "+f.Flag))
	}
	o.c.equal("files", got, want)
	return o
}

// gives compares the text of a cell's main result.
func (o outcome) gives(want string) outcome {
	o.c.Helper()
	got := "no main result"
	for _, shown := range o.ok().Results {
		if shown.Main {
			o.c.must(json.Unmarshal(shown.Data["text/plain"], &got))
		}
	}
	o.c.equal("the cell's value", got, want)
	return o
}

func (o outcome) raised(name string) outcome {
	o.c.Helper()
	if o.ended(sable.StatusError, 1).Error == nil || o.Error.Name != name {
		o.c.Fatalf("want a %s, got %.3000s", name, show(o.Result))
	}
	return o
}

// onOutput is a function that serves as a writer.
type onOutput func([]byte)

func (f onOutput) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// untilOutput returns a context and the writer whose first use cancels it.
func (c *check) untilOutput() (context.Context, onOutput) {
	ctx, cancel := context.WithCancel(c.Context())
	c.Cleanup(cancel)
	return ctx, func([]byte) { cancel() }
}
